"""The table of tasks, which both engines read: each prompt format on each corpus."""

import dataclasses
import os
from pathlib import Path

from d3st_jax.data.domains import LEFT_OUT_RULES
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import MAIN_DOMAINS
from d3st_jax.errors import InputError, check_choice
from d3st_jax.prompts import format_names, get_format
from d3st_jax.prompts.ksts.extraction import EXTRACTION_RULES

_SWITCHES = (
    "redraw",
    "accumulate_slots",
    "one_spelling",
    "keep_confirmations",
    "ksts_from_scored_split",
    "active_domains_only",
    "domain_prefix",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """All that decides a corpus's examples. Change settings with `dataclasses.replace`.

    Attributes:
        corpus: `sgd` for any folder in SGD's layout, or `multiwoz`.
        data_dir: The corpus's folder. None means `$D3ST_DATA_DIR`.
        prompts: The format for training.
        decode_prompts: The format for testing. None means the one that `prompts` names for it.
        redraw: Whether each epoch draws new indices, letters and KSTs.
        accumulate_slots: Whether a slot stays in the targets once the labels have dropped it.
        one_spelling: Whether a training target has only the spelling of each value that was said
            last. Otherwise it has all that the labels accept.
        idle_examples: The share of training turns that give one more example, with the empty
            state, for a service that the turn is not about.
        kst_extraction: The rule that cuts a KST from its turn: `question` or `reference`.
        keep_confirmations: Whether requests that propose a value count as KSTs.
        kst_table: A table to take training KSTs from, in place of the training split.
        decode_kst_table: The same for testing.
        ksts_from_scored_split: Lets test prompts quote the split being scored.
        demonstrations: A file of demonstrations, in place of those from the training split.
        left_out_domain: A MultiWOZ domain that training never sees and testing is confined to.
        left_out_rule: What is left out with it: the `turns` with a value in it, or its `labels`.
        few_shot_share: If above 0, training takes this share of the left-out domain's dialogues,
            as testing would, and no others.
        domains: What training prompts then describe: `seen` (strategy A) or `all` (B).
        decode_domains: What test prompts then describe: `seen`, `all` or `unseen` (C).
        active_domains_only: Describes only domains with a gold value, which reveals them.
        domain_prefix: Whether a MultiWOZ description starts with its domain.
    """

    name: str
    corpus: str
    data_dir: str | None = None
    prompts: str = "d3st"
    decode_prompts: str | None = None
    seed: int = 0
    redraw: bool = True
    accumulate_slots: bool = False
    one_spelling: bool = False
    idle_examples: float = 0.0
    kst_extraction: str = "question"
    keep_confirmations: bool = False
    kst_table: str | None = None
    decode_kst_table: str | None = None
    ksts_from_scored_split: bool = False
    demonstrations: str | None = None
    left_out_domain: str | None = None
    left_out_rule: str = "turns"
    few_shot_share: float = 0.0
    domains: str = "seen"
    decode_domains: str = "unseen"
    active_domains_only: bool = False
    domain_prefix: bool = True

    def __post_init__(self) -> None:
        check_choice("corpus", self.corpus, ("sgd", "multiwoz"))
        check_choice("KST extraction rule", self.kst_extraction, EXTRACTION_RULES)
        if type(self.seed) is not int:
            raise InputError(f"seed must be a whole number, but is {self.seed!r}.")
        for name in ("idle_examples", "few_shot_share"):
            if type(share := getattr(self, name)) not in (int, float) or not 0 <= share <= 1:
                raise InputError(f"{name} is a share, from 0 to 1, but is {share!r}. Try 0.5.")
        for switch in _SWITCHES:
            if not isinstance(value := getattr(self, switch), bool):
                raise InputError(f"{switch} must be True or False, but is {value!r}.")
        self._check_formats()
        self._check_domains()

    def _check_formats(self) -> None:
        trained, decoded = get_format(self.prompts), get_format(self.decoding_format)
        if decoded.examples_per_frame != 1:
            raise InputError(
                f"{decoded.name} gives {decoded.examples_per_frame} examples a frame, so it is for "
                f"training only. Use the train split, or decode with {decoded.decoded_as}."
            )
        for table, used in ((self.kst_table, trained), (self.decode_kst_table, decoded)):
            if table is not None and used.kst_source == "none":
                raise InputError(
                    f"{used.name} prompts hold no KSTs, so the table {table} would go unused. "
                    "Choose a format with KSTs, such as turn, or name no table."
                )
        if self.demonstrations and not (trained.uses_demonstrations or decoded.uses_demonstrations):
            raise InputError(
                f"{decoded.name} prompts hold no demonstrations, so {self.demonstrations} would go "
                "unused. Choose sdt_seq or sdt_ind, or name no file."
            )

    def _check_domains(self) -> None:
        check_choice("rule for leaving out", self.left_out_rule, LEFT_OUT_RULES)
        if self.few_shot_share and self.left_out_domain is None:
            raise InputError("few_shot_share is a share of one domain. Set left_out_domain too.")
        for domains in (self.domains, self.decode_domains):
            check_choice("set of domains", domains, ("all", "seen", "unseen"))
        if self.domains == "unseen":
            raise InputError(
                "Training prompts cannot describe just the unseen domain, which has no labels in "
                "training. Set domains to seen or all."
            )
        if self.left_out_domain is not None:
            if self.corpus != "multiwoz":
                raise InputError("Only MultiWOZ has domains to leave out. Unset left_out_domain.")
            check_choice("domain to leave out", self.left_out_domain, MAIN_DOMAINS)

    @property
    def decoding_format(self) -> str:
        """Names the format for testing."""
        if self.decode_prompts is not None:
            return self.decode_prompts
        usual = get_format(self.prompts).decoded_as
        return usual if _same_targets(self.prompts, usual) else self.prompts

    @property
    def validation_format(self) -> str:
        """Names the format for validation: `d3st`, as in the report, if the targets are D3ST's."""
        return "d3st" if _same_targets(self.prompts, "d3st") else self.decoding_format

    def open_corpus(self) -> Corpus:
        """Opens the task's corpus, without reading its dialogues yet."""
        folder = self.data_dir or os.environ.get("D3ST_DATA_DIR")
        if not folder:
            raise InputError(
                f"Task {self.name} has no corpus. Name its folder with "
                "--gin.DATA_DIR=\"'FOLDER'\" or the environment variable D3ST_DATA_DIR."
            )
        return open_corpus(Path(folder).expanduser(), self.corpus)


def _same_targets(first: str, second: str) -> bool:
    a, b = type(get_format(first)), type(get_format(second))
    return a.target is b.target and a.parse is b.parse and a.per_slot == b.per_slot


def _table() -> dict[str, tuple[dict[str, object], ...]]:
    """Gives each name's settings. Tasks are built on demand, so one bad format stops no other."""
    table: dict[str, tuple[dict[str, object], ...]] = {}
    for prompts in format_names():
        sgd, multiwoz = (
            dict[str, object](name=f"{corpus}_{prompts}", corpus=corpus, prompts=prompts)
            for corpus in ("sgd", "multiwoz")
        )
        table[f"sgd_{prompts}"] = (sgd,)
        table[f"multiwoz_{prompts}"] = (multiwoz,)
        for domain in MAIN_DOMAINS:
            name = f"multiwoz_{prompts}_without_{domain}"
            zero_shot = {"name": name, "left_out_domain": domain, "active_domains_only": True}
            table[name] = (multiwoz | zero_shot,)
        table[f"sgd_multiwoz_{prompts}"] = (sgd, multiwoz)
    return table


def task_names() -> tuple[str, ...]:
    """Names every task and mixture."""
    return tuple(_table())


def get_tasks(name: str) -> tuple[Task, ...]:
    """Gives the tasks of a mixture, or a task alone."""
    table = _table()
    check_choice("task", name, table)
    return tuple(Task(**settings) for settings in table[name])  # type: ignore[arg-type]


def get_task(name: str) -> Task:
    """Gives a task, and refuses a mixture."""
    tasks = get_tasks(name)
    if len(tasks) > 1:
        raise InputError(f"{name} is a mixture. Choose {' or '.join(t.name for t in tasks)}.")
    return tasks[0]
