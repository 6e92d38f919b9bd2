"""The macros that families share. A family declares its own in its folder."""

import functools
from typing import Annotated, Any, Literal

from msgspec import Meta

from d3st_jax.data.batches import LENGTH_BUCKETS
from d3st_jax.experiments.gin_files import Reference
from d3st_jax.families.macros import Macro
from d3st_jax.families.protocol import Family

_Count = Annotated[int, Meta(ge=0)]
_BUILTIN, _T5X = ("builtin",), ("t5x",)

_stopping = functools.partial(Macro, affects="stopping")
_results = functools.partial(Macro, affects="results")
_speed = functools.partial(Macro, affects="speed")


def _prompts(
    name: str, kind: Any, help: str, affects: Literal["training", "results"] = "training"
) -> Macro:
    return Macro(name, kind | None, None, help, affects=affects)


# fmt: off
SECTIONS: dict[str, tuple[Macro, ...]] = {
    "Data": (
        Macro("MIXTURE_OR_TASK_NAME", str, None,
              "Such as 'sgd_kst_random'. Each experiment's file sets it."),
        _speed("MIXTURE_OR_TASK_MODULE", str | None, None,
               "A module to import, for a prompt format, task or family of your own."),
        _speed("DATA_DIR", str | None, None,
               "The corpus, or a folder that `d3st data download` filled. None: $D3ST_DATA_DIR."),
        Macro("TASK_FEATURE_LENGTHS", dict[str, int], {"inputs": 1024, "targets": 512},
              "The most tokens in an input and in a target."),
        Macro("USE_CACHED_TASKS", bool, False,
              "Trains from SeqIO's cache. --seqio_additional_cache_dirs sets it.", optional=True),
        Macro("RANDOM_SEED", int, 0, "For the order of examples, prompts' draws and dropout."),
    ),
    "Prompts. None leaves the task's own setting, which is given in brackets": (
        _results("DECODE_PROMPTS", str | None, None,
                 "The format for infer and eval. (The training format's usual.)", optional=True),
        _prompts("REDRAW", bool, "Draws new indices and KSTs each epoch. (True)"),
        _prompts("ACCUMULATE_SLOTS", bool, "Keeps a slot once the labels drop it. (False)"),
        Macro("ONE_SPELLING", bool | None, None,
              "Trains on the spelling of a value that was said last, not on all. (False)",
              optional=True),
        _prompts("IDLE_EXAMPLES", float,
                 "The share of training turns also shown with a service not in them. (0)"),
        _prompts("KST_EXTRACTION", str, "'question', or the report's 'reference'. ('question')"),
        _prompts("KEEP_CONFIRMATIONS", bool, "Counts requests that propose a value. (False)"),
        _prompts("KST_TABLE", str, "A table of KSTs for training. (Mined from that split.)"),
        _prompts("DECODE_KST_TABLE", str, "A table of KSTs for infer and eval.", "results"),
        _prompts("KSTS_FROM_SCORED_SPLIT", bool, "Lets test prompts quote their split. (False)"),
        _prompts("DEMONSTRATIONS", str, "A file of them for SDT. (From the training split.)"),
    ),
    "MultiWOZ's prompts, likewise": (
        _prompts("LEFT_OUT_DOMAIN", str, "A domain that training never sees."),
        _prompts("LEFT_OUT_RULE", str, "What goes with it: 'turns' or 'labels'. ('turns')"),
        _prompts("FEW_SHOT_SHARE", float, "Trains on this share of its dialogues instead. (0)"),
        _prompts("DOMAINS", str, "What training then describes: 'seen' or 'all'. ('seen')"),
        _prompts("DECODE_DOMAINS", str,
                 "What decoding then describes: 'seen', 'all' or 'unseen'. ('unseen')", "results"),
        _prompts("ACTIVE_DOMAINS_ONLY", bool, "Describes, so reveals, the gold domains. (False)"),
        _prompts("DOMAIN_PREFIX", bool, "Starts each description with its domain. (True)"),
    ),
    "Model": (
        Macro("NETWORK", str, "t5", "The family of trackers.", engines=_BUILTIN),
        Macro("INITIAL_CHECKPOINT_PATH", str | None, "google/t5-v1_1-base",
              "A hub name, Hugging Face folder, T5X checkpoint or saved model. None is random."),
        Macro("MODEL_SIZE", dict[str, int] | None, None,
              "Set by models/*.gin. Needed for random weights, else only checked.", optional=True),
        Macro("VOCABULARY_PATH", str | None, None,
              "A spiece.model, or a model with one, for weights that have none.", optional=True),
    ),
    "Training. The defaults are the report's": (
        _speed("MODEL_DIR", str, None, "The run's folder."),
        _stopping("TRAIN_STEPS", int, None,
                  "Steps of fine-tuning, whatever step the initial checkpoint had."),
        Macro("BATCH_SIZE", int, 32, "Examples a step, over all devices."),
        _stopping("EVAL_PERIOD", int, 1000, "Steps between checkpoints, which are all validated."),
        _stopping("PATIENCE", int | None, 3,
                  "Stops after this many validations without a better JGA. None never does."),
        _speed("KEEP_CHECKPOINTS", bool, False,
               "Keeps them all, and not only the latest and the best.", engines=_BUILTIN),
        Macro("DROPOUT_RATE", float, 0.1, "The share of features dropped.", optional=True),
        Macro("LEARNING_RATE", float, 1e-4, "The rate after any warm-up."),
        Macro("WARMUP_STEPS", int, 1000, "Steps over which the rate climbs.", optional=True),
        Macro("DECAY_STEPS", int | None, None,
              "If set, the rate then falls, to zero at this step. It may rise with TRAIN_STEPS.",
              optional=True),
        Macro("CLIP_GLOBAL_NORM", float | None, 1.0, "A bound on the gradient's norm, or None."),
        Macro("LENGTH_BUCKETS", tuple[int, ...], LENGTH_BUCKETS,
              "The lengths that examples are grouped by and padded to. Each pair compiles once.",
              engines=_BUILTIN, optional=True),
    ),
    "Decoding": (
        _speed("CHECKPOINT_PATH", str | None, Reference("%MODEL_DIR"),
               "A checkpoint or any other model. A run stands for its best checkpoint."),
        _speed("INFER_OUTPUT_DIR", str, None, "Where infer writes."),
        _speed("EVAL_OUTPUT_DIR", str | None, None, "Where eval writes, if anywhere."),
        _results("SPLIT", str, "test", "The split that infer and eval decode."),
        _results("SCHEMA_VARIANTS", list[str] | str | None, None,
                 "Such as ['original', 'v1']. None is the original for infer, and all for eval."),
        Macro("EVALUATOR_NUM_EXAMPLES", _Count | None, None,
              "Decodes a seeded sample of this many frames, or all for None. Validation stops at "
              "exactly that many, and 0 turns it off; infer and eval finish the last dialogue."),
        Macro("SAMPLE_SEED", int, 0, "Decides that sample."),
        _speed("DECODE_BATCH_SIZE", int | None, None, "None suits the hardware.", optional=True),
        _results("WITHHOLD_SERVICE", bool, False,
                 "Makes infer and eval find each turn's services, as the tracker must.",
                 engines=_BUILTIN, optional=True),
        _results("CANDIDATE_SERVICES", str, "dialogue",
                 "Among which: the 'dialogue' has, 'dialogue+3' others, or all of the 'split'.",
                 engines=_BUILTIN, optional=True),
    ),
    "Hardware": (
        _results("DTYPE", str | None, None,
                 "'bfloat16' or 'float32'. None is the first on accelerators, the second on a CPU.",
                 optional=True),
        Macro("ROUND_PRODUCTS", bool | None, False,
              "Trains on products rounded to bfloat16. None does on a CPU where that is faster.",
              engines=_BUILTIN, optional=True),
        _speed("NUM_PARTITIONS", int, 1,
               "Devices that each layer is split over. The others split the batch.", optional=True),
        _speed("SHARD_PARAMETERS", bool, False,
               "Also splits parameters and their gradients over those others.", optional=True),
        _speed("NUM_MICROBATCHES", int | None, None,
               "Parts that a step's gradient is summed from.", optional=True),
        _speed("REMATERIALIZE", bool, False,
               "Recomputes each layer in the backward pass, to save memory.",
               engines=_BUILTIN, optional=True),
        _speed("FUSED_ATTENTION", bool, False, "Trains with cuDNN's attention kernel on a GPU.",
               engines=_BUILTIN, optional=True),
    ),
    "T5X": (
        Macro("PACK", bool, False,
              "Packs several examples into a row, so that BATCH_SIZE counts rows.", engines=_T5X),
        Macro("LOSS_NORMALIZING_FACTOR", float | str | None, "NUM_REAL_TARGET_TOKENS",
              "What the summed loss is divided by: a number, a name of T5X's, or None.",
              engines=_T5X),
        Macro("LABEL_SMOOTHING", Annotated[float, Meta(ge=0)], 0.0,
              "The share of each target's probability that is spread evenly.", engines=_T5X),
        _speed("STATS_PERIOD", Annotated[int, Meta(ge=1)], 10,
               "Steps between reports of the loss, and between looks for a SIGTERM.", engines=_T5X),
        _speed("EVAL_STEPS", _Count, 0,
               "Batches of the dev split whose loss is measured at each validation.", engines=_T5X),
        _speed("JSON_WRITE_N_RESULTS", _Count | None, None,
               "How many of each validation's outputs are kept. None keeps all.", engines=_T5X),
        Macro("USE_HARDWARE_RNG", bool, False,
              "Faster dropout, whose draws depend on the mesh.", engines=_T5X),
    ),
}
# fmt: on
SHARED = {macro.name: macro for section in SECTIONS.values() for macro in section}


def honours(family: Family, macro: Macro) -> bool:
    """Says whether a macro has any effect on a family."""
    if macro.name in SHARED:
        return not macro.optional or macro.name in family.shared_macros
    return macro in family.macros
