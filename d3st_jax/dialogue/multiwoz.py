"""Reads MultiWOZ 2.1, 2.2 and 2.4 as dialogues with one service, `multiwoz`.

As in the report, every version takes its options from 2.2's schema and its descriptions from 2.1,
and 2.4 takes its acts from 2.2. Those versions' folders must lie beside the one that is read.
"""

import collections
import dataclasses
import functools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from d3st_jax.dialogue import multiwoz_labels as labels
from d3st_jax.dialogue.corpus import SPLITS, Corpus, Problem, refuse_fatal, separate, split_name
from d3st_jax.dialogue.multiwoz_labels import SERVICE, Acts
from d3st_jax.dialogue.reading import UNREAD_KEY, Reader, warn
from d3st_jax.dialogue.records import (
    SYSTEM,
    USER,
    Dialogue,
    Frame,
    Record,
    Service,
    Split,
    State,
    Turn,
)
from d3st_jax.dialogue.sgd import WRONG_TURN, dialogue_files, over_the_limit, repeated_id
from d3st_jax.dialogue.strays import strays
from d3st_jax.errors import InputError, check_choice, suggest
from d3st_jax.files import parse_json, read_json, read_text

FOLDERS = {"2.1": "MultiWOZ_2.1", "2.2": "MultiWOZ_2.2", "2.4": "MULTIWOZ2.4"}
SECOND = "second"

_LISTS = {"dev": "valListFile", "test": "testListFile"}
_NO_ACTS = "dialogue without acts"
_logger = logging.getLogger(__name__)


class _LogTurn(Record, frozen=True):
    called = "turn"
    unread_keys = ("span_info", "turn_id")

    text: str
    metadata: dict[str, labels.DomainState]
    dialog_act: Acts | str | None = None  # Absent, or a note such as "No Annotation".


class _Log(Record, frozen=True):
    unread_keys = ("goal",)

    log: tuple[_LogTurn, ...]


class _Frame22(Record, frozen=True):
    called = "frame"
    unread_keys = ("service", "actions", "slots", *Frame.unread_keys)

    state: State | None = None


class _Turn22(Record, frozen=True):
    called = "turn"
    unread_keys = Turn.unread_keys

    speaker: str
    utterance: str
    frames: tuple[_Frame22, ...]


class _Dialogue22(Record, frozen=True):
    called = "dialogue"
    unread_keys = ("services",)

    dialogue_id: str
    turns: tuple[_Turn22, ...]


class _TurnActs(Record, frozen=True):
    dialog_act: Acts  # The release's README says `dialogue_acts`; its converter reads this key.


@dataclasses.dataclass(frozen=True)
class _Said:
    """A turn as any version has it. Only a user's has a state."""

    utterance: str
    state: State | None
    acts: Acts


class MultiwozCorpus(Corpus):
    """One version's folder, as released.

    Every turn has one frame. A user's holds the whole state, with any labels for slots outside
    the schema, which the official evaluator scores. The variant `second` only changes descriptions.
    """

    kind = "multiwoz"
    version: str

    def __init__(self, path: Path, version: str) -> None:
        check_choice("MultiWOZ version", version, FOLDERS)
        super().__init__(path)
        self.version = version
        self._services: dict[str | None, Mapping[str, Service]] = {}
        self._dialogues: dict[str, tuple[Dialogue, ...]] = {}

    def splits(self) -> tuple[str, ...]:
        return self._splits

    def variants(self, split: str) -> tuple[str, ...]:
        split_name(split)
        return (SECOND,)

    def services(self, split: str, variant: str | None = None) -> Mapping[str, Service]:
        split_name(split)
        if variant not in self._services:
            if variant is not None:
                check_choice("MultiWOZ schema variant", variant, self.variants(split))
            service = labels.read_service(
                self._file("2.1", "slot_descriptions.json"),
                self._file("2.2", "schema.json"),
                wording=0 if variant is None else 1,
            )
            self._services[variant] = {SERVICE: service}
        return self._services[variant]

    def split(self, split: str, variant: str | None = None) -> Split:
        split = split_name(split)
        services = self.services(split, variant)
        if split not in self._dialogues:
            found = list(self._read(split))
            dialogues, problems = refuse_fatal(found), separate(found)[1]
            unread = [problem for problem in problems if problem.kind == UNREAD_KEY]
            unread += _unknown_slots(
                dialogues, self.services(split)[SERVICE], f"{self.path}, {split}"
            )
            warn([*(() if self._dialogues else self.strays()), *unread])
            self._dialogues[split] = dialogues
            if kinds := collections.Counter(p.kind for p in problems if p.kind != UNREAD_KEY):
                counts = "; ".join(f"{kind}: {count:,}" for kind, count in kinds.items())
                _logger.info(
                    f"MultiWOZ {self.version} {split}: read {len(dialogues):,} dialogues "
                    f"({counts}). `d3st data check` lists them."
                )
        return Split(
            name=split, services=services, dialogues=self._dialogues[split], variant=variant
        )

    def strays(self) -> tuple[Problem, ...]:
        return tuple(strays(self.path, one_schema=True)) if self.version == "2.2" else ()

    def inspect(self, split: str) -> tuple[tuple[Dialogue, ...], tuple[Problem, ...]]:
        return separate(self._read(split_name(split)))

    @functools.cached_property
    def _splits(self) -> tuple[str, ...]:
        if self.version == "2.2":
            return tuple(split for split in SPLITS if dialogue_files(self.path / split))
        held = {self._listed.get(labels.dialogue_id(name), "train") for name in self._raw_logs()}
        return tuple(split for split in SPLITS if split in held)

    def _file(self, version: str, *names: str) -> Path:
        """Finds a version's file, under the first of `names` that exists."""
        if version == self.version:
            folders = [self.path]
        else:  # Beside a link, or beside what it points to.
            folders = [p.parent / FOLDERS[version] for p in (self.path.resolve(), self.path)]
        for path in (folder / name for folder in reversed(folders) for name in names):
            if path.is_file():
                return path
        repository = "smartyfh/MultiWOZ2.4" if version == "2.4" else "budzianowski/multiwoz"
        member = FOLDERS[version] + ("/" if version == "2.2" else ".zip")
        raise InputError(
            f"MultiWOZ {self.version} needs {folders[0] / names[0]}, which is missing. It is in "
            f"data/{member} of github.com/{repository}; `d3st data download multiwoz --out DIR` "
            "puts all three versions side by side."
        )

    def _read(self, split: str) -> Iterator[Dialogue | Problem]:
        empty, reader = True, Reader()
        for item in (self._read_files if self.version == "2.2" else self._read_logs)(split, reader):
            empty = empty and not (isinstance(item, Dialogue) or item.fatal)
            yield item
        yield from reader.problems()
        if empty:
            detail = f"there are no {split} dialogues. {suggest('', self.splits())}"
            yield Problem("empty split", str(self.path), detail, fatal=True)

    @functools.cached_property
    def _listed(self) -> dict[str, str]:
        """Gives the split of each listed id. Every other dialogue is for training."""
        suffixes = (".txt", ".json") if self.version == "2.1" else (".json", ".txt")
        listed: dict[str, str] = {}
        for split, stem in _LISTS.items():
            path = self._file(self.version, *(stem + suffix for suffix in suffixes))
            for name in _read_ids(path):
                if listed.setdefault(name, split) != split:
                    raise InputError(f"{path}: {name} is also in {_LISTS['dev']}. Keep it in one.")
        return listed

    def _raw_logs(self) -> dict[str, msgspec.Raw]:
        # Left unparsed, so that reading one split does not pay for the others.
        return read_json(self._file(self.version, "data.json"), dict[str, msgspec.Raw])

    def _raw_acts(self) -> tuple[Path, dict[str, msgspec.Raw]]:
        path = self._file("2.2", "dialog_acts.json")
        by_name = read_json(path, dict[str, msgspec.Raw])
        return path, {labels.dialogue_id(name): raw for name, raw in by_name.items()}

    def _read_logs(self, split: str, reader: Reader) -> Iterator[Dialogue | Problem]:
        path = self._file(self.version, "data.json")
        acts_file = self._raw_acts() if self.version == "2.4" else None
        seen = set()
        for name, raw in self._raw_logs().items():
            id_ = labels.dialogue_id(name)
            if self._listed.get(id_, "train") != split:
                continue
            place = f"{path}, dialogue {name}"
            if id_ in seen:
                yield repeated_id(place, path)
            seen.add(id_)
            try:
                log = reader.parse(str(raw, "utf-8"), _Log, place).log
                acts = _acts_of(id_, *acts_file) if acts_file else _inline_acts(log)
            except InputError as error:
                yield Problem("unreadable dialogue", "", str(error), fatal=True)
                continue
            yield from _log_problems(log, place)
            yield from self._dialogue(id_, _from_log(log, acts), place)
        for id_, listed_in in self._listed.items():
            if listed_in == split and id_ not in seen:
                detail = f"{_LISTS[split]} names {id_}, which is not here."
                yield Problem("listed dialogue absent", str(path), detail)

    def _read_files(self, split: str, reader: Reader) -> Iterator[Dialogue | Problem]:
        acts_file = self._raw_acts()
        files_by_id: dict[str, Path] = {}
        for path in dialogue_files(self.path / split):
            try:
                for source in reader.read(path, list[_Dialogue22]):
                    id_ = labels.dialogue_id(source.dialogue_id)
                    place = f"{path}, dialogue {source.dialogue_id}"
                    if id_ in files_by_id:
                        yield repeated_id(place, files_by_id[id_])
                    files_by_id[id_] = path
                    turns = _from_turns(source.turns, _acts_of(id_, *acts_file), place)
                    yield from _system_states(source.turns, place)
                    yield from self._dialogue(id_, turns, place)
            except InputError as error:
                yield Problem("unreadable file", "", str(error), fatal=True)

    @functools.cached_property
    def _domains(self) -> frozenset[str]:
        return frozenset(slot.domain for slot in self.services("train")[SERVICE].slots)

    def _dialogue(self, id_: str, said: list[_Said], place: str) -> Iterator[Dialogue | Problem]:
        if not any(turn.acts for turn in said):
            yield Problem(_NO_ACTS, place, "no turn has acts, so it gives no KSTs.")
        turns = []
        for turn in said:
            actions = labels.read_actions(turn.acts, self._domains, self.version == "2.1")
            frame = Frame(SERVICE, turn.state, actions)
            turns.append(Turn(SYSTEM if turn.state is None else USER, turn.utterance, (frame,)))
        dialogue = Dialogue(id_, tuple(turns), (SERVICE,))
        yield from over_the_limit(dialogue, place)
        yield dialogue


def _unknown_slots(dialogues: Sequence[Dialogue], service: Service, place: str) -> list[Problem]:
    """Finds the first label of each slot that no prompt asks for, such as a misspelt one."""
    known = {slot.name for slot in service.slots}
    met, problems = known | labels.LABELLED_ANYWAY, []
    for dialogue in dialogues:
        for number, turn in enumerate(dialogue.turns):
            if (state := turn.frames[0].state) and not state.slot_values.keys() <= met:
                for slot in sorted(state.slot_values.keys() - met):
                    where = f"{place}, dialogue {dialogue.id}, turn {number}"
                    detail = f"no prompt asks for the slot {slot!r}. {suggest(slot, known)}"
                    problems.append(Problem("slot outside the schema", where, detail))
                    met.add(slot)
    return problems


def _read_ids(path: Path) -> list[str]:
    """Reads a list strictly: an id that is misread would put a test dialogue into training."""
    ids = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not line.strip():
            continue
        if not re.fullmatch(r"[\w.-]+", line.strip()):
            raise InputError(
                f"{path}, line {number}: {line.strip()[:40]!r} is not a dialogue id. Whatever "
                "the file's suffix, write one bare id a line, such as MUL0708.json."
            )
        ids.append(labels.dialogue_id(line))
    if not ids:
        raise InputError(f"{path} is empty, but should list dialogue ids. Download it again.")
    return ids


def _acts_of(id_: str, path: Path, raw_acts: Mapping[str, msgspec.Raw]) -> dict[int, Acts]:
    if id_ not in raw_acts:
        return {}
    text = str(raw_acts[id_], "utf-8")
    turns = parse_json(text, dict[int, _TurnActs], f"{path}, dialogue {id_}")
    return {number: turn.dialog_act for number, turn in turns.items()}


def _inline_acts(log: Sequence[_LogTurn]) -> dict[int, Acts]:
    return {n: turn.dialog_act for n, turn in enumerate(log) if isinstance(turn.dialog_act, dict)}


def _from_log(log: Sequence[_LogTurn], acts: Mapping[int, Acts]) -> list[_Said]:
    """Moves each state back from a system turn to the user turn that it follows."""
    said = []
    for n in range(0, len(log) - 1, 2):
        state = labels.state_from_metadata(log[n + 1].metadata)
        said.append(_Said(log[n].text, state, acts.get(n, {})))
        said.append(_Said(log[n + 1].text, None, acts.get(n + 1, {})))
    return said


def _log_problems(log: Sequence[_LogTurn], place: str) -> Iterator[Problem]:
    for number, turn in enumerate(log):
        if bool(turn.metadata) != bool(number % 2):
            detail = (
                "this is a user's place in the log, but it has metadata, which is ignored."
                if turn.metadata
                else "this is a system's place in the log, but it has no metadata: no state."
            )
            yield Problem(WRONG_TURN, f"{place}, turn {number}", detail)
    if len(log) % 2:
        detail = "no reply follows to hold its state, so the turn is left out."
        yield Problem("unlabelled last turn", f"{place}, turn {len(log) - 1}", detail)


def _system_states(turns: Sequence[_Turn22], place: str) -> Iterator[Problem]:
    for number, turn in enumerate(turns):
        is_system = turn.speaker.strip().upper() == SYSTEM
        if is_system and any(frame.state and frame.state.slot_values for frame in turn.frames):
            detail = "the system's state is not read. Only a user's is."
            yield Problem(WRONG_TURN, f"{place}, turn {number}", detail)


def _from_turns(turns: Sequence[_Turn22], acts: Mapping[int, Acts], place: str) -> list[_Said]:
    said = []
    for number, turn in enumerate(turns):
        speaker = turn.speaker.strip().upper()
        if speaker not in (USER, SYSTEM):
            raise InputError(
                f"{place}, turn {number}: speaker must be USER or SYSTEM, not {turn.speaker!r}."
            )
        states = [frame.state for frame in turn.frames if frame.state is not None]
        if speaker == USER and len(states) < len(turn.frames):
            raise InputError(f"{place}, turn {number}: a user's frame has no state. Add one.")
        state = labels.merge_states(states) if speaker == USER else None
        said.append(_Said(turn.utterance, state, acts.get(number, {})))
    return said
