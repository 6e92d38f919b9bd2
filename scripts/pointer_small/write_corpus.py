"""Writes pointer-small's training corpus: model-written dialogues, SGD's and MultiWOZ's."""

import argparse
import dataclasses
import gc
import itertools
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
from conversation import Conversation
from grammar import Grammar
from invented_copies import SMALL_TALK, Copy, invented_copies
from material import Goal, read_banks, read_specs
from retyping import as_typed, hastily_typed
from sgd_copies import SgdCopies
from shares import Shares
from voice import Voice
from written import Kit
from written_copies import paired, split_kits, written_copy

from d3st_jax.data.examples import training_examples
from d3st_jax.data.task_table import get_task
from d3st_jax.dialogue.corpora import open_corpus
from d3st_jax.dialogue.records import Dialogue, Frame, Service, Split, Turn
from d3st_jax.errors import InputError
from d3st_jax.families.pointer.dialogues import MOST_SERVICES, labelled_dialogues
from d3st_jax.files import check_free, new_folder

MOST_COPIES = 100
_PER_FILE = 2000
_TWO_ERRANDS = 0.3
# Above the numbers of other sources' copies, whose names may be the same.
_FIRST_WRITTEN = 10_000
# How many of SGD's dev dialogues join the written ones, which gives each about half of the frames.
_DEV_DIALOGUES = 50
# Dev's tools keep their own wording.
_PLAIN = Shares(no_descriptions=0, no_names=0, camel_case=0, joined=0)


def _plan(
    offered: Sequence[Sequence[Copy]],
    catalogue: Mapping[str, list[list[list[Copy]]]],
    rng: random.Random,
) -> list[tuple[Copy, Goal]]:
    """Picks a goal of one service, and perhaps another of the same service, sector or any."""

    def goals(copies: Sequence[Sequence[Copy]]) -> list[tuple[Copy, Goal]]:
        own = [(copy, goal) for copy in rng.choice(copies) for goal in copy.spec.goals]
        return rng.sample(own, len(own))

    first, *siblings = goals(offered)
    if rng.random() >= _TWO_ERRANDS:
        return [first]
    if siblings and rng.random() < 0.6:
        return [first, siblings[0]]
    sector = first[0].spec.sector if rng.random() < 0.7 else rng.choice(list(catalogue))
    other = rng.choice([copies for copies in catalogue[sector] if copies is not offered])
    return [first, goals(other)[0]]


def invented(seed: int, copies: int, shares: Shares) -> tuple[list[Service], Iterator[Dialogue]]:
    """Gives the invented services, and endless dialogues that go round them evenly."""
    banks = read_banks()
    catalogue: dict[str, list[list[list[Copy]]]] = {}
    for spec in read_specs():
        voice = Voice(banks, random.Random(f"{seed}/{spec.name}"))
        catalogue.setdefault(spec.sector, []).append(invented_copies(spec, copies, shares, voice))
    every = [offered for sector in catalogue.values() for offered in sector]
    random.Random(f"{seed}/invented").shuffle(every)

    def dialogues() -> Iterator[Dialogue]:
        for number, offered in enumerate(itertools.cycle(every)):
            voice = Voice(banks, random.Random(f"{seed}/invented/{number}"))
            plan = _plan(offered, catalogue, voice.rng)
            yield Conversation(voice).write(f"invented_{number}", plan)

    services = [copy.service for offered in every for parts in offered for copy in parts]
    return [*services, SMALL_TALK], dialogues()


def borrowed(
    split: Split, seed: int, copies: int, shares: Shares
) -> tuple[list[Service], Iterator[Dialogue]]:
    """Gives copies of SGD's services, and endless dialogues. All come once before any repeats."""
    banks, rng = read_banks(), random.Random(f"{seed}/sgd")
    order = rng.sample(split.dialogues, len(split.dialogues))
    sgd = SgdCopies(split.services, order, copies, shares, Grammar(banks, rng))

    def dialogues() -> Iterator[Dialogue]:
        for number, dialogue in enumerate(itertools.cycle(order)):
            varied = sgd.vary(dialogue, Grammar(banks, random.Random(f"{seed}/sgd/{number}")))
            yield msgspec.structs.replace(varied, id=f"sgd_{number}_{dialogue.id}")

    return sgd.services(), dialogues()


def written(
    kits: Sequence[Kit], seed: int, count: int, shares: Shares
) -> tuple[list[Service], Iterator[Dialogue]]:
    """Gives copies of the kits' tools, and over `count` dialogues. All come before any repeats."""
    rng, services, dialogues = random.Random(f"{seed}/written"), [SMALL_TALK], list[Dialogue]()
    while len(dialogues) <= count:
        copies = [
            written_copy(kit, _FIRST_WRITTEN + len(services) + number, SMALL_TALK, shares, rng)
            for number, kit in enumerate(paired(kits, shares, rng))
        ]
        services += [service for own, _ in copies for service in own]
        more = [dialogue for _, own in copies for dialogue in own]
        dialogues += rng.sample(more, len(more))
    return services, iter(dialogues)


def from_multiwoz(data: Path, seed: int, count: int) -> tuple[list[Service], list[Dialogue]]:
    """Gives some of MultiWOZ's training dialogues, as the task `multiwoz_d3st` reads them."""
    examples = training_examples(dataclasses.replace(get_task("multiwoz_d3st"), data_dir=str(data)))
    every = labelled_dialogues(examples)
    dialogues = []
    for each in random.Random(f"{seed}/multiwoz").sample(every, min(count, len(every))):
        frames = [each.states.get(n, {}).items() for n in range(len(each.turns))]
        turns = [
            Turn(turn.speaker, turn.utterance, tuple(itertools.starmap(Frame, own)))
            for turn, own in zip(each.turns, frames, strict=True)
        ]
        dialogues.append(Dialogue(f"multiwoz_{each.id}", tuple(turns), tuple(each.services)))
    return list(map(examples.writer.domains.narrow, examples.writer.services.values())), dialogues


def typed(
    services: Sequence[Service],
    dialogues: Iterator[Dialogue],
    count: int,
    seed: int,
    shares: Shares,
) -> list[Dialogue]:
    """Adds typing noise, and passes over dialogues with a value that nobody said."""
    free = {s.name: {slot.name for slot in s.slots if not slot.is_categorical} for s in services}
    kept: list[Dialogue] = []
    for tried, dialogue in enumerate(dialogues):
        if len(kept) == count:
            break
        if tried > 2 * len(kept) + 100:
            raise InputError(
                f"Most dialogues, such as {dialogue.id}, have values that nobody said."
            )
        rng = random.Random(f"{seed}/typing/{dialogue.id}")
        if result := as_typed(hastily_typed(dialogue, free, shares, rng), free):
            kept.append(result)
    return kept


def write_corpus(
    data: Path,
    out: Path,
    *,
    seed: int,
    count: int,
    copies: int,
    shares: Shares,
    without: Sequence[str] = (),
) -> None:
    """Writes `out`, and prints what each source gave."""
    check_free(out)
    sgd, (kits, dev_kits) = open_corpus(data, kind="sgd"), split_kits(without)
    dev = _dev(sgd.split("dev"), dev_kits)
    sources: dict[str, tuple[list[Service], list[Dialogue]]] = {}

    def add(name: str, wanted: int, services: list[Service], stream: Iterator[Dialogue]) -> None:
        sources[name] = services, typed(services, stream, wanted, seed, shares)

    if wanted := round(count * shares.written):
        add("written", wanted, *written(kits, seed, 2 * wanted, shares))
    if wanted := round(count * shares.invented):
        add("invented", wanted, *invented(seed, copies, shares))
    if wanted := round(count * shares.multiwoz):
        sources["multiwoz"] = from_multiwoz(data, seed, wanted)
    if (wanted := count - sum(len(own) for _, own in sources.values())) > 0:
        # SGD has a sixth as many services as were invented, so each needs more copies.
        more = min(3 * copies, MOST_COPIES)
        add("sgd", wanted, *borrowed(sgd.split("train"), seed, more, shares))
    for name, (_, own) in sources.items():
        words = sum(len(turn.utterance.split()) for each in own for turn in each.turns)
        print(f"{name}: {len(own):,} dialogues of {words / len(own):.0f} words")
    dialogues = [dialogue for _, own in sources.values() for dialogue in own]
    random.Random(f"{seed}/order").shuffle(dialogues)
    with new_folder(out) as folder:
        _save_split(folder / "dev", *dev)
        _save_split(folder / "train", [s for own, _ in sources.values() for s in own], dialogues)


def _dev(sgd: Split, kits: Sequence[Kit]) -> tuple[list[Service], list[Dialogue]]:
    """Gives the same dev split whatever the seed and the shares, and one that fits a tracker."""
    rng, services = random.Random("dev"), [*sgd.services.values(), SMALL_TALK]
    dialogues = rng.sample(sgd.dialogues, min(_DEV_DIALOGUES, len(sgd.dialogues)))
    for number, kit in enumerate(kits, start=1_000_000):
        tools, own = written_copy(kit, number, SMALL_TALK, _PLAIN, rng)
        if len(services) + len(tools) <= MOST_SERVICES:
            services, dialogues = services + tools, dialogues + own
    return services, dialogues


def _save_split(folder: Path, services: Sequence[Service], dialogues: Sequence[Dialogue]) -> None:
    used = {name for dialogue in dialogues for name in dialogue.services}
    _save(folder / "schema.json", [*{s.name: s for s in services if s.name in used}.values()])
    for number, start in enumerate(range(0, len(dialogues), _PER_FILE), start=1):
        _save(folder / f"dialogues_{number:03d}.json", dialogues[start:][:_PER_FILE])


def _save(path: Path, rows: Sequence[msgspec.Struct]) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"[\n" + b",\n".join(map(msgspec.json.encode, rows)) + b"\n]\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds SGD and MultiWOZ")
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--seed", type=int, default=0, help="decides every draw")
    parser.add_argument("--dialogues", type=int, default=20_000, help="how many in all")
    parser.add_argument("--copies", type=int, default=8, help="schemas for each invented service")
    parser.add_argument(
        "--without", nargs="+", default=(), help="the starts of written files' names to leave out"
    )
    fields = dataclasses.fields(Shares)
    for field in fields:
        meaning = f"share of {field.metadata['help']}"
        parser.add_argument(f"--{field.name}", type=float, default=field.default, help=meaning)
    flags = parser.parse_args(arguments)
    if flags.dialogues < 1 or not 1 <= flags.copies <= MOST_COPIES:
        parser.error(f"--dialogues must be at least 1, and --copies from 1 to {MOST_COPIES}")
    try:
        shares = Shares(**{field.name: getattr(flags, field.name) for field in fields})
    except ValueError as error:
        parser.error(str(error))
    try:
        write_corpus(
            flags.data,
            flags.out,
            seed=flags.seed,
            count=flags.dialogues,
            copies=flags.copies,
            shares=shares,
            without=flags.without,
        )
    except InputError as error:
        sys.exit(f"{parser.prog}: error: {error}")


if __name__ == "__main__":
    gc.disable()  # Searching SGD's millions of records for cycles only wastes time.
    main()
