"""A task's examples for training and for decoding."""

import dataclasses
import logging
import random
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from d3st_jax.data.demonstrations import with_demonstrations
from d3st_jax.data.domains import DomainRule, leaving_out
from d3st_jax.data.grounding import decoding_ksts, training_ksts
from d3st_jax.data.idle import idle_frames
from d3st_jax.data.task_table import Task
from d3st_jax.data.writer import Example, ExampleWriter, UserFrame, has_questions, user_frames
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.records import Dialogue
from d3st_jax.errors import InputError, check_at_least
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.ksts.mining import rename_ksts

__all__ = [
    "Example",
    "Examples",
    "decoding_examples",
    "decoding_writer",
    "kept_frames",
    "training_examples",
    "training_frames",
    "training_writer",
]

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """A split's examples, each written when it is asked for. Iterating gives epoch 0."""

    corpus: Corpus
    split: str = "train"
    writer: ExampleWriter = dataclasses.field(repr=False)
    frames: Sequence[UserFrame] = dataclasses.field(repr=False)
    for_training: bool
    redraw: bool = False

    def __len__(self) -> int:
        return len(self.frames) * self.writer.examples_per_frame

    def __iter__(self) -> Iterator[Example]:
        return map(self.get, range(len(self)))

    def get(self, index: int, epoch: int = 0) -> Example:
        """Writes one example. Only training examples that are redrawn depend on the epoch."""
        if not self.for_training:
            return self.writer.for_decoding(self.frames[index])
        position, part = divmod(index, self.writer.examples_per_frame)
        return self.writer.for_training(self.frames[position], epoch if self.redraw else 0, part)


def training_examples(
    task: Task, split: str = "train", *, variant: str | None = None, corpus: Corpus | None = None
) -> Examples:
    """Gives a split in the training format.

    Pass the `corpus` of earlier `Examples` to share what it has read and what was mined from it.
    """
    corpus, split = corpus or task.open_corpus(), split_name(split)
    writer = training_writer(task, split, variant=variant, corpus=corpus)
    dialogues = corpus.split(split, variant).dialogues
    frames = [frame for dialogue in dialogues for frame in training_frames(task, writer, dialogue)]
    if not corpus.is_fully_labelled:  # An unlabelled turn may be about anything.
        labelled = {(d.id, n) for d in dialogues for n, turn in enumerate(d.turns) if turn.frames}
        frames = [frame for frame in frames if (frame.dialogue_id, frame.turn) in labelled]
    _check_not_empty(frames, task, corpus, split)
    if task.idle_examples and len(writer.services) == 1:
        _log.warning(f"{corpus.path} has one service, so only turns without frames can be idle.")
    return Examples(
        corpus=corpus,
        split=split,
        writer=writer,
        frames=frames,
        for_training=True,
        redraw=task.redraw,
    )


def training_frames(task: Task, writer: ExampleWriter, dialogue: Dialogue) -> list[UserFrame]:
    """Gives the frames that a dialogue adds to training: its own, then any idle ones."""
    if task.few_shot_share and not _is_few_shot(task, dialogue):
        return []
    if not (frames := kept_frames(task, writer, dialogue)):
        return []  # Unlabelled, which does not mean that it is about nothing.
    frames += idle_frames(dialogue, writer.services, share=task.idle_examples, seed=task.seed)
    return writer.asked(frames)


def _is_few_shot(task: Task, dialogue: Dialogue) -> bool:
    return random.Random(f"few_shot/{task.seed}/{dialogue.id}").random() < task.few_shot_share


def decoding_examples(
    task: Task,
    split: str,
    *,
    variant: str | None = None,
    limit: int | None = None,
    sample_seed: int = 0,
    whole_dialogues: bool = True,
    validation: bool = False,
    corpus: Corpus | None = None,
) -> Examples:
    """Gives a split in the decoding format, with one example a frame, or one for each slot.

    Args:
        limit: Takes dialogues in a random order until there are this many frames.
        sample_seed: Decides that order, which no setting of the task or variant changes.
        whole_dialogues: Whether to finish the dialogue that reaches the limit.
        validation: Uses the validation format, and the domains of training.
        corpus: The `corpus` of earlier `Examples`, to share what it has read.
    """
    check_at_least("The number of examples", limit, 1)
    corpus, split = corpus or task.open_corpus(), split_name(split)
    writer = decoding_writer(task, split, variant=variant, validation=validation, corpus=corpus)
    dialogues = list(corpus.split(split, variant).dialogues)
    if limit is not None:
        dialogues.sort(key=lambda d: random.Random(f"sample/{sample_seed}/{d.id}").random())
    frames: list[UserFrame] = []
    for dialogue in dialogues:
        if limit is not None and len(frames) >= limit:
            break
        frames += kept_frames(task, writer, dialogue)
    _check_not_empty(frames, task, corpus, split)
    frames = writer.asked(frames if whole_dialogues else frames[:limit])
    return Examples(corpus=corpus, split=split, writer=writer, frames=frames, for_training=False)


def training_writer(
    task: Task, split: str = "train", *, variant: str | None = None, corpus: Corpus | None = None
) -> ExampleWriter:
    """Gives the writer behind `training_examples`, for frames that come from elsewhere."""
    corpus, split = corpus or task.open_corpus(), split_name(split)
    corpus.services(split, variant)  # A wrong name should not wait for the mining.
    ksts, recipe = training_ksts(task, corpus)
    if get_format(task.prompts).uses_demonstrations:
        ksts, recipe = with_demonstrations(ksts, recipe, task, corpus, scored=None)
    return _writer(task, corpus, split, variant, task.prompts, ksts, recipe, testing=False)


def decoding_writer(
    task: Task,
    split: str,
    *,
    variant: str | None = None,
    validation: bool = False,
    corpus: Corpus | None = None,
) -> ExampleWriter:
    """Gives the writer behind `decoding_examples`, for frames that come from elsewhere."""
    corpus, split = corpus or task.open_corpus(), split_name(split)
    corpus.services(split, variant)
    prompts = task.validation_format if validation else task.decoding_format
    ksts, recipe = decoding_ksts(task, corpus, prompts, split)
    if get_format(prompts).uses_demonstrations:
        ksts, recipe = with_demonstrations(ksts, recipe, task, corpus, scored=split)
    return _writer(task, corpus, split, variant, prompts, ksts, recipe, testing=not validation)


def _writer(
    task: Task,
    corpus: Corpus,
    split: str,
    variant: str | None,
    prompts: str,
    ksts: Mapping[str, Ksts],
    kst_recipe: dict[str, str],
    *,
    testing: bool,
) -> ExampleWriter:
    services = corpus.services(split, variant)
    pairs = list(zip(corpus.services(split).values(), services.values(), strict=True))
    domains, domain_recipe = _domains(task, testing=testing)
    recipe = {"corpus": corpus.kind, **kst_recipe, **domain_recipe}
    if get_format(prompts).kst_source != "none" and has_questions(services.values()):
        recipe["example_questions"] = "from the schema"
    if task.accumulate_slots:
        recipe["targets"] = "accumulated"
    return ExampleWriter(
        services=services,
        prompts=prompts,
        seed=task.seed,
        ksts={
            new.name: rename_ksts(ksts[old.name], old, new)
            for old, new in pairs
            if old.name in ksts
        },
        domains=domains,
        variant=variant,
        original_names={new.name: old.name for old, new in pairs},
        recipe=recipe,
        one_spelling=task.one_spelling,
    )


def _domains(task: Task, *, testing: bool) -> tuple[DomainRule, dict[str, str]]:
    rule = DomainRule()
    recipe: dict[str, str] = {}
    if task.corpus != "multiwoz":
        return rule, recipe
    if domain := task.left_out_domain:
        testing = testing or task.few_shot_share > 0
        described = task.decode_domains if testing else task.domains
        rule = leaving_out(domain, described=described, testing=testing, rule=task.left_out_rule)
        recipe["left_out_domain"] = domain
        recipe[task.left_out_rule] = "left-out domain" if testing else "seen domains"
        recipe["described_domains"] = described
    if task.active_domains_only:
        recipe["domains"] = "active (reveals the gold domains)"
    if not task.domain_prefix:
        recipe["domain_prefix"] = "off"
    rule = dataclasses.replace(
        rule, active_only=task.active_domains_only, prefix=task.domain_prefix
    )
    return rule, recipe


def kept_frames(task: Task, writer: ExampleWriter, dialogue: Dialogue) -> list[UserFrame]:
    """Gives a dialogue's labelled frames, without whatever goes with a left-out domain."""
    frames = user_frames(dialogue, accumulate_slots=task.accumulate_slots)
    if (rule := writer.domains).unlabelled:
        (service,) = writer.services.values()
        if not rule.keeps_dialogue(service, [frame.state for frame in frames]):
            return []
        frames = [msgspec.structs.replace(f, state=rule.labels(service, f.state)) for f in frames]
    return list(filter(writer.keeps, frames))


def _check_not_empty(frames: Sequence[UserFrame], task: Task, corpus: Corpus, split: str) -> None:
    if not frames:
        apart = f" once {task.left_out_domain} is set apart" if task.left_out_domain else ""
        raise InputError(
            f"The {split} split of {corpus.path} has no user turn with a state{apart}, so it gives "
            "no examples. Use a split with labelled dialogues."
        )
