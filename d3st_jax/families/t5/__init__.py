"""T5, which writes a state as text: D3ST, T5DST and Show-Don't-Tell."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from d3st_jax.data.batches import Source
from d3st_jax.data.examples import Examples
from d3st_jax.data.tokens import Tokenizer
from d3st_jax.errors import check_choice
from d3st_jax.families.macros import Macro, Settings
from d3st_jax.families.protocol import Family, Predictor, Training
from d3st_jax.families.registry import register_family

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from d3st_jax.training.mesh import Hardware
    from d3st_jax.training.programs import Programs


@register_family
class T5Family(Family):
    """See `wiring`."""

    name = "t5"
    macros = (
        Macro("DROP_OVERLONG", bool, False, "Drops an over-long example, not its oldest turns."),
        Macro("Z_LOSS", float, 0.0, "The weight of the squared log-partition in the loss."),
        Macro(
            "OPTIMIZER",
            str,
            "adafactor",
            "Or 'adam', whose steps are relative to each parameter's size.",
            engines=("builtin",),
        ),
        Macro("SCALE_BY_PARAMETER", bool, False, "Makes steps relative to each parameter's size."),
        Macro("MIN_DIM_SIZE_TO_FACTOR", int, 2, "Adafactor does not factor narrower matrices."),
        Macro("NUM_DECODES", int, 1, "The beam's width. 1 is greedy search.", affects="results"),
        Macro(
            "CONSTRAINED",
            bool,
            False,
            "Allows only the prompt's indices and options, so that every output parses.",
            affects="results",
            engines=("builtin",),
        ),
        Macro(
            "DRAFT_LENGTH",
            int | None,
            None,
            "Tokens guessed ahead in each decoder pass. Outputs do not depend on it.",
            affects="speed",
            engines=("builtin",),
        ),
    )
    shared_macros = (
        *("USE_CACHED_TASKS", "DECODE_PROMPTS", "MODEL_SIZE", "VOCABULARY_PATH", "WARMUP_STEPS"),
        *("DECAY_STEPS", "DECODE_BATCH_SIZE", "WITHHOLD_SERVICE", "CANDIDATE_SERVICES", "DTYPE"),
        *(
            "NUM_PARTITIONS",
            "SHARD_PARAMETERS",
            "NUM_MICROBATCHES",
            "REMATERIALIZE",
            "ROUND_PRODUCTS",
        ),
        *("FUSED_ATTENTION", "LENGTH_BUCKETS", "DROPOUT_RATE", "ONE_SPELLING"),
    )

    def training(self, settings: Settings, examples: Sequence[Examples]) -> Training:
        from d3st_jax.families.t5 import wiring

        return wiring.training(settings, examples)

    def seqio_training(
        self,
        settings: Settings,
        examples: Sequence[Examples],
        open_source: Callable[[Tokenizer], Source],
    ) -> Training:
        from d3st_jax.families.t5 import wiring

        return wiring.training(settings, examples, open_source)

    def predictor(self, settings: Settings, *, live: bool = False) -> Predictor:
        from d3st_jax.families.t5 import wiring

        return wiring.predictor(settings, live=live)

    def export(self, model: str, to: str, out: Path, vocabulary: str | None = None) -> Path:
        if to.startswith("onnx"):
            return super().export(model, to, out)
        from d3st_jax.families.t5 import export, store

        writers = {"huggingface": export.to_huggingface, "t5x": export.to_t5x}
        check_choice("format to export to", to, writers)
        return writers[to](store.open_model(model, vocabulary), out)

    def programs(self, settings: Settings, hardware: "Hardware", mesh: "Mesh") -> "Programs":
        from d3st_jax.families.t5 import plan

        return plan.programs(settings, hardware, mesh)
