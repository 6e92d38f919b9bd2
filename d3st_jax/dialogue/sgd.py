"""Reads any folder in the layout of the Schema-Guided Dialogue dataset (Rastogi et al., 2020)."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

from d3st_jax.dialogue.corpus import SPLITS, Corpus, Problem, refuse_fatal, separate, split_name
from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import (
    MAX_TURNS,
    NO_INTENT,
    USER,
    Dialogue,
    Service,
    Split,
    State,
    Turn,
)
from d3st_jax.dialogue.releases import blob_hash, public_releases
from d3st_jax.dialogue.schemas import inspect_schema, repeated
from d3st_jax.dialogue.strays import DIALOGUE_FILES, strays
from d3st_jax.dialogue.variants import match_names, rename_dialogue
from d3st_jax.errors import InputError, suggest
from d3st_jax.files import parse_json, read_text

_Names = Mapping[str, tuple[frozenset[str], frozenset[str]]]  # Each service's slots and intents.

WRONG_TURN = "state on the wrong turn"


def dialogue_files(folder: Path) -> list[Path]:
    """Lists a split's files of dialogues, in the order in which they are read."""
    return sorted(folder.glob(DIALOGUE_FILES))


class SgdCorpus(Corpus):
    """`train`, `dev` and `test` folders, each with a `schema.json` and `dialogues_*.json` files.

    A variant's schemas are `sgd_x/data/VARIANT/SPLIT/schema.json`, as in the release.
    """

    kind = "sgd"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._schemas: dict[Path, Mapping[str, Service]] = {}
        self._splits: dict[tuple[str, str | None], Split] = {}
        self._unread_keys: dict[Path, list[Problem]] = {}

    def splits(self) -> tuple[str, ...]:
        return tuple(split for split in SPLITS if dialogue_files(self.path / split))

    def variants(self, split: str) -> tuple[str, ...]:
        schemas = self.path.glob(f"sgd_x/data/*/{split_name(split)}/schema.json")
        return tuple(sorted(schema.parent.parent.name for schema in schemas))

    def services(self, split: str, variant: str | None = None) -> Mapping[str, Service]:
        split = split_name(split)
        path = self._schema_path(split, variant)
        if path not in self._schemas:
            services, self._unread_keys[path] = inspect_schema(path)
            if variant is not None:
                match_names(self.services(split), services, str(path))
            self._schemas[path] = services
        return self._schemas[path]

    def split(self, split: str, variant: str | None = None) -> Split:
        split = split_name(split)
        if (split, variant) not in self._splits:
            services = self.services(split, variant)
            if variant is None:
                found = list(self._read(split))
                dialogues = refuse_fatal(found)
                warn([*(() if self._splits else self.strays()), *separate(found)[1]])
            else:
                names = match_names(self.services(split), services)
                dialogues = tuple(rename_dialogue(d, names) for d in self.split(split).dialogues)
                warn(self._unread_keys[self._schema_path(split, variant)])
            self._splits[split, variant] = Split(
                name=split, services=services, dialogues=dialogues, variant=variant
            )
        return self._splits[split, variant]

    def strays(self) -> tuple[Problem, ...]:
        return tuple(strays(self.path))

    def inspect(self, split: str) -> tuple[tuple[Dialogue, ...], tuple[Problem, ...]]:
        dialogues, problems = separate(self._read(split := split_name(split)))
        for variant in self.variants(split):
            try:
                self.services(split, variant)
                problems += tuple(self._unread_keys[self._schema_path(split, variant)])
            except InputError as error:
                problems += (Problem("unreadable file", "", str(error), fatal=True),)
        return dialogues, problems

    def _schema_path(self, split: str, variant: str | None) -> Path:
        if not (self.path / split).is_dir():
            remedy = " ".join([suggest(split, self.splits()), *map(str, self.strays()[:3])])
            raise InputError(f"{self.path} has no {split} folder. {remedy}")
        if variant is None:
            if not (path := self.path / split / "schema.json").exists():
                found = " ".join(map(str, self.strays()[:3]))
                raise InputError(f"{path} is missing. {found or 'Each split needs its own.'}")
            return path
        if variant not in (variants := self.variants(split)):
            remedy = (
                suggest(variant, variants)
                if variants
                else "`d3st data download sgd --out DIR` gets SGD with SGD-X."
            )
            raise InputError(
                f"{self.path} has no schema variant {variant!r}: there is no "
                f"sgd_x/data/{variant}/{split}/schema.json. {remedy}"
            )
        return self.path / "sgd_x" / "data" / variant / split / "schema.json"

    def _read(self, split: str) -> Iterator[Dialogue | Problem]:
        names, reader = _names(self.services(split)), Reader()
        yield from self._unread_keys[self._schema_path(split, None)]
        files_by_id: dict[str, Path] = {}
        is_readable = True
        for path in dialogue_files(self.path / split):
            try:
                dialogues = _read_file(path, reader)
            except InputError as error:
                is_readable = False
                yield Problem("unreadable file", "", str(error), fatal=True)
                continue
            for dialogue in dialogues:
                place = f"{path}, dialogue {dialogue.id}"
                if dialogue.id in files_by_id:
                    yield repeated_id(place, files_by_id[dialogue.id])
                files_by_id[dialogue.id] = path
                yield from over_the_limit(dialogue, place)
                for number, turn in enumerate(dialogue.turns):
                    for kind, detail in _faults(turn, names):
                        yield Problem(kind, f"{place}, turn {number}", detail, kind != WRONG_TURN)
                yield dialogue
        yield from reader.problems()
        if is_readable and not files_by_id:
            found = " ".join(map(str, self.strays()[:3]))
            detail = f"there are no dialogues. {found or 'List them in dialogues_001.json.'}"
            yield Problem("empty split", str(self.path / split), detail, fatal=True)


def _read_file(path: Path, reader: Reader) -> list[Dialogue]:
    text = read_text(path)
    # A file of the release has no key to remark on, and hashing it is far quicker than looking.
    is_released = blob_hash(text.encode()) in _released_files()
    return (parse_json if is_released else reader.parse)(text, list[Dialogue], str(path))


@functools.cache
def _released_files() -> frozenset[str]:
    return frozenset(public_releases()["sgd"].blobs.values())


def over_the_limit(dialogue: Dialogue, place: str) -> Iterator[Problem]:
    """Yields the problem of a dialogue with too many turns, if it is one."""
    if (count := len(dialogue.turns)) > MAX_TURNS:
        detail = f"it has {count:,} turns, over the limit of {MAX_TURNS:,}. Split it."
        yield Problem("dialogue too long", place, detail, fatal=True)


def repeated_id(place: str, first: Path) -> Problem:
    """Words the problem of a dialogue whose id was already met in the file `first`."""
    detail = f"{first.name} already has a dialogue with this id. Give each its own."
    return Problem("repeated id", place, detail, fatal=True)


def _names(services: Mapping[str, Service]) -> _Names:
    return {
        name: (
            frozenset(slot.name for slot in service.slots),
            frozenset([NO_INTENT, *(intent.name for intent in service.intents)]),
        )
        for name, service in services.items()
    }


def _faults(turn: Turn, names: _Names) -> Iterator[tuple[str, str]]:
    """Yields the kind and detail of whatever would make a turn's examples or scores wrong."""
    if len(turn.frames) > 1:
        for service in repeated(frame.service for frame in turn.frames):
            yield "repeated frame", f"{service} has more than one frame. Merge them."
    for frame in turn.frames:
        if (service := frame.service) not in names:
            remedy = suggest(service, names)
            yield "unknown service", f"service {service!r} is not in the schema. {remedy}"
        elif turn.speaker != USER:
            if frame.state is not None and frame.state != State():
                yield WRONG_TURN, f"the system's state for {service} is not read. Only a user's is."
        elif frame.state is None:
            yield "missing state", f"the user's frame for {service} has no state. Add one."
        else:
            yield from _state_faults(frame.state, service, *names[service])


def _state_faults(
    state: State, service: str, slots: frozenset[str], intents: frozenset[str]
) -> Iterator[tuple[str, str]]:
    if (intent := state.active_intent) not in intents:
        yield "unknown intent", f"{service} has no intent {intent!r}. {suggest(intent, intents)}"
    for slot in (*state.slot_values, *state.requested_slots):
        if slot not in slots:
            yield "unknown slot", f"{service} has no slot {slot!r}. {suggest(slot, slots)}"
    for slot, values in state.slot_values.items():
        if not values:
            yield "missing value", f"slot {slot!r} lists no values. Give one, or remove the slot."
