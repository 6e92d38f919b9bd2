"""`d3st track`: tracks a file of dialogues, or a chat in the terminal."""

import argparse
import contextlib
import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from tqdm import tqdm

from d3st_jax import files
from d3st_jax.dialogue.records import USER, Record, Turn
from d3st_jax.dialogue.schemas import read_schema
from d3st_jax.errors import InputError, check_at_least, suggest
from d3st_jax.families.states import ServiceState

if TYPE_CHECKING:
    from d3st_jax.tracking.tracker import Conversation, Tracker

_ROW_VERSION = 1
# Dialogues that advance side by side.
_WINDOW = 64
_CHAT_COMMANDS = ("/state", "/new", "/quit")
_CHAT_HELP = (
    "Type what the user says, or `system: TEXT` for the system's turn. "
    "/state shows all states, /new starts again and /quit ends."
)


class _Dialogue(Record, frozen=True):
    turns: tuple[Turn, ...]
    dialogue_id: str | int | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model, or a run for its best checkpoint")
    add("--schema", required=True, type=Path, metavar="FILE", help="one service or a list, as JSON")
    # Not nargs="?", which Python before 3.12 gives up on once it has seen a flag after MODEL.
    dialogues = add(
        "dialogues",
        type=Path,
        metavar="[DIALOGUES.jsonl]",
        help='rows {"turns": [{"speaker": "USER", "utterance": ...}, ...]}; without it, a chat',
    )
    dialogues.required = False
    add("--out", type=Path, metavar="FILE.jsonl", help="replaced when complete (default: stdout)")
    add("--unconstrained", action="store_true", help="let the model write what the schema lacks")
    add("--num_decodes", type=int, default=1, metavar="N", help="the beam's width (default: 1)")
    add("--prompts", metavar="NAME", help="a prompt format (default: the one the model records)")
    add("--seed", type=int, default=0, help="decides the order of a prompt's items (default: 0)")


def run(args: argparse.Namespace) -> None:
    """Reads the user's files, so that a mistake need not wait for the model, and then tracks."""
    check_at_least("--num_decodes", args.num_decodes, 1)
    services = read_schema(args.schema)
    if args.dialogues is None:
        if args.out:
            raise InputError("A chat writes no rows. Name a file of dialogues, or drop --out.")
        return _chat(_load(args, list(services.values())))
    dialogues = _read_dialogues(args.dialogues)
    if (
        args.out
        and args.out.exists()
        and any(map(args.out.samefile, (args.dialogues, args.schema)))
    ):
        raise InputError(f"--out would replace the input {args.out}. Name another file.")
    rows = _rows(_load(args, list(services.values())), dialogues)
    if args.out:
        print(
            f"Wrote {files.write_json_lines(args.out, rows):,} rows to {args.out}", file=sys.stderr
        )
    else:
        for row in rows:
            sys.stdout.buffer.write(msgspec.json.encode(row) + b"\n")
        sys.stdout.buffer.flush()


def _load(args: argparse.Namespace, schema: Sequence[Any]) -> "Tracker":
    from d3st_jax.tracking.tracker import Tracker
    from d3st_jax.training.runtime import tune_process

    tune_process()
    return Tracker.load(
        args.model,
        schema,
        constrained=not args.unconstrained,
        num_decodes=args.num_decodes,
        prompts=args.prompts,
        seed=args.seed,
    )


def _read_dialogues(path: Path) -> list[_Dialogue]:
    text = files.read_text(path)
    if text.lstrip().startswith("["):  # A list, as in SGD's own files.
        dialogues = files.parse_json(text, list[_Dialogue], str(path))
    elif text.lstrip().partition("\n")[0].strip() == "{":  # One dialogue, indented.
        dialogues = [files.parse_json(text, _Dialogue, str(path))]
    else:
        dialogues = [
            files.parse_json(line, _Dialogue, f"{path}, line {number}")
            for number, line in enumerate(text.split("\n"), start=1)
            if line.strip()
        ]
    if not any(turn.speaker == USER for dialogue in dialogues for turn in dialogue.turns):
        raise InputError(
            f"{path} has no user turn to track. Write a dialogue a line, as "
            '{"turns": [{"speaker": "USER", "utterance": "..."}]}.'
        )
    return dialogues


def _rows(tracker: "Tracker", dialogues: Sequence[_Dialogue]) -> Iterator[dict[str, Any]]:
    with tqdm(total=len(dialogues), unit=" dialogues", leave=False, disable=None) as bar:
        for first in range(0, len(dialogues), _WINDOW):
            window = dialogues[first : first + _WINDOW]
            for offset, tracked in enumerate(_track(tracker, window)):
                for turn, states in tracked.items():
                    yield {
                        "track_version": _ROW_VERSION,
                        "dialogue": first + offset,
                        "dialogue_id": window[offset].dialogue_id,
                        "turn": turn,
                        "states": states,
                    }
            bar.update(len(window))


def _track(
    tracker: "Tracker", dialogues: Sequence[_Dialogue]
) -> list[dict[int, dict[str, ServiceState]]]:
    """Gives each dialogue's states by turn, decoding the turns at one position as a batch."""
    ids = ["" if d.dialogue_id is None else str(d.dialogue_id) for d in dialogues]
    conversations = list(map(tracker.conversation, ids))
    tracked: list[dict[int, dict[str, ServiceState]]] = [{} for _ in dialogues]
    for position in range(max(len(dialogue.turns) for dialogue in dialogues)):
        said = {}
        for number, dialogue in enumerate(dialogues):
            for turn in dialogue.turns[position : position + 1]:
                if turn.speaker == USER:
                    said[number] = turn.utterance
                else:
                    conversations[number].add_system(turn.utterance)
        batch = tracker.add_user_batch([conversations[n] for n in said], list(said.values()))
        for number, states in zip(said, batch, strict=True):
            tracked[number][position] = states
    return tracked


def _chat(tracker: "Tracker") -> None:
    for stream in (sys.stdin, sys.stdout):  # One stray character should not end a conversation.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    print(f"Tracking {', '.join(tracker.services)}. {_CHAT_HELP}", file=sys.stderr)
    conversation = tracker.conversation()
    for line in _typed_lines():
        if line == "/quit":
            return
        if line == "/new":
            conversation = tracker.conversation()
            continue
        try:
            print(
                "".join(f"  {reply}\n" for reply in _answer(conversation, line)), end="", flush=True
            )
        except InputError as error:
            print(error, file=sys.stderr)


def _typed_lines() -> Iterator[str]:
    if is_terminal := sys.stdin.isatty():
        with contextlib.suppress(ImportError):  # Windows has none.
            import readline  # noqa: F401  (Gives input() editing and history.)
    while True:
        try:
            line = input("> " if is_terminal else "").strip()
        except EOFError:
            print(end="\n" * is_terminal)
            return
        if line:
            yield line


def _answer(conversation: "Conversation", line: str) -> list[str]:
    before = conversation.states
    if line == "/state":
        return _changes(dict.fromkeys(before, ServiceState()), before) or ["no state yet"]
    if line.startswith("/"):
        remedy = suggest(line, _CHAT_COMMANDS)
        raise InputError(f"Unknown command {line}. {remedy} To say it, put `user:` first.")
    speaker, has_speaker, rest = line.partition(":")
    speaker = speaker.strip().lower() if has_speaker else ""
    if speaker == "system":
        conversation.add_system(rest.strip())
        return []
    after = conversation.add_user(rest.strip() if speaker == "user" else line)
    return _changes(before, after) or ["no change"]


def _changes(before: Mapping[str, ServiceState], after: Mapping[str, ServiceState]) -> list[str]:
    lines = []
    for name, new in after.items():
        old = before[name]
        if new.active_intent != old.active_intent:
            sure = "" if new.intent_confidence is None else f" ({new.intent_confidence:.0%})"
            lines.append(f"{name}: intent {new.active_intent}{sure}")
        for slot, value in new.slot_values.items():
            if (was := old.slot_values.get(slot)) != value:
                sure = f"{new.evidence[slot].confidence:.0%}" + (f", was {was}" if was else "")
                lines.append(f"{name}: {slot} = {value} ({sure})")
        lines += [f"{name}: {s} cleared" for s in old.slot_values if s not in new.slot_values]
        if new.requested_slots:
            lines.append(f"{name}: asks for {', '.join(new.requested_slots)}")
    return lines
