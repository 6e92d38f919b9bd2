"""KST tables: a few KSTs for each slot and intent, in a file that a person can edit."""

import logging
from collections.abc import Mapping
from pathlib import Path

import msgspec

from d3st_jax import files
from d3st_jax.dialogue.corpus import Corpus, split_name
from d3st_jax.dialogue.reading import Reader, warn
from d3st_jax.dialogue.records import Record, Service
from d3st_jax.errors import InputError, suggest
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.ksts.mining import rename_ksts

TABLE_VERSION = 1

_Entries = dict[str, dict[str, tuple[str, ...]]]
_logger = logging.getLogger(__name__)


class TableSource(Record, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The dialogues that a table quotes."""

    corpus: str
    split: str
    left_out_domain: str | None = None


class KstTable(Record, frozen=True):
    """KSTs by service, under the original schema's names, and their source if it is known."""

    ksts: Mapping[str, Ksts]
    source: TableSource | None = None


class _TableFile(Record, frozen=True, forbid_unknown_fields=True):
    """The report's layout, which has just `slots` and `intents`, and two fields more."""

    table_version: int = TABLE_VERSION
    source: TableSource | None = None
    slots: _Entries = msgspec.field(default_factory=dict)
    intents: _Entries = msgspec.field(default_factory=dict)


def write_table(path: Path, table: KstTable) -> None:
    """Writes a table atomically."""
    slots = {s: {n: tuple(k) for n, k in ksts.slots.items()} for s, ksts in table.ksts.items()}
    intents = {s: {n: tuple(k) for n, k in ksts.intents.items()} for s, ksts in table.ksts.items()}
    files.write_json(path, _TableFile(source=table.source, slots=slots, intents=intents))


def all_services(corpus: Corpus) -> dict[str, Service]:
    """Gives the services of every split's own schema. It reads no dialogue's labels."""
    services: dict[str, Service] = {}
    for split in corpus.splits():
        for name, service in corpus.services(split).items():
            services.setdefault(name, service)
    return services


def read_table(path: Path, corpus: Corpus) -> KstTable:
    """Reads a table file, or a folder of mined schemas, and checks its names against a corpus.

    A file may use the names of the original schema or of a variant.
    """
    table = _read_mined_schemas(path, corpus) if path.is_dir() else _read_file(path, corpus)
    if not any(any(k.slots.values()) or any(k.intents.values()) for k in table.ksts.values()):
        raise InputError(f"{path} holds no KST for {corpus.path}. `d3st ksts` mines a table.")
    return table


def _read_file(path: Path, corpus: Corpus) -> KstTable:
    text = files.read_text(path)
    if text.lstrip().startswith("["):
        raise InputError(
            f"{path} is a list, but a table is an object with slots and intents. If it is a mined "
            "schema, name the folder that holds v1 to v5."
        )
    files.parse_versioned(text, msgspec.Raw, str(path), "table_version", TABLE_VERSION)
    content = (reader := Reader()).parse(text, _TableFile, str(path))
    warn(reader.problems())
    names = list(content.slots | content.intents)
    known = _by_any_name(corpus)
    _report_unknown_services(path, names, known)
    ksts: dict[str, Ksts] = {}
    for name in filter(known.__contains__, names):
        service, original = known[name]
        if original.name in ksts:
            raise InputError(f"{path} has {original.name} under two variants' names. Keep one.")
        entries = Ksts(content.slots.get(name, {}), content.intents.get(name, {}))
        _check_entries(path, entries, service)
        ksts[original.name] = rename_ksts(entries, service, original)
    return KstTable(ksts, _checked_source(path, content.source))


def _checked_source(path: Path, source: TableSource | None) -> TableSource | None:
    """Gives a source in the spelling that the guard on the scored split compares."""
    if source is None:
        return None
    try:
        split = split_name(source.split)
    except InputError as error:
        raise InputError(f"{path}, source: {error}") from None
    return msgspec.structs.replace(source, corpus=source.corpus.lower(), split=split)


def _read_mined_schemas(folder: Path, corpus: Corpus) -> KstTable:
    """Reads Coca's (2023) schemas, the k-th of which has each item's k-th KST as description."""
    if not (paths := sorted(folder.glob("v[0-9]/schema.json"))):
        raise InputError(
            f"{folder} is a folder without v1/schema.json. Name a table's file, or the folder of "
            "mined schemas."
        )
    known = _by_any_name(corpus)
    slots: _Entries = {}
    intents: _Entries = {}
    unknown = set()
    for path in paths:
        for mined in files.read_json(path, list[Service]):
            # As in SGD-X, a service's name ends in the number of its folder.
            stem = mined.name.removesuffix(path.parent.name[1:])
            if not (match := known.get(mined.name) or known.get(stem)):
                unknown.add(stem)
                continue
            service = match[1]
            if (len(mined.slots), len(mined.intents)) != (len(service.slots), len(service.intents)):
                raise InputError(
                    f"{path}: {mined.name} has other slots or intents than {service.name} in "
                    f"{corpus.path}. The mined schemas fit SGD's test services as released."
                )
            for entries, pairs in (
                (slots, zip(service.slots, mined.slots, strict=True)),
                (intents, zip(service.intents, mined.intents, strict=True)),
            ):
                items = entries.setdefault(service.name, {})
                for item, worded in pairs:
                    items[item.name] = (*items.get(item.name, ()), worded.description)
    _report_unknown_services(folder, [*slots, *sorted(unknown)], known)
    ksts = {name: Ksts(slots[name], intents[name]) for name in slots}
    for name, of_service in ksts.items():
        _check_entries(folder, of_service, known[name][1])
    return KstTable(ksts, TableSource("sgd", "test"))


def _by_any_name(corpus: Corpus) -> dict[str, tuple[Service, Service]]:
    """Maps each name that a service has to the service so named and to its original."""
    known = {name: (service, service) for name, service in all_services(corpus).items()}
    for split in corpus.splits():
        for variant in corpus.variants(split):
            renamed = corpus.services(split, variant).values()
            for service, original in zip(renamed, corpus.services(split).values(), strict=True):
                known.setdefault(service.name, (service, original))
    return known


def _report_unknown_services(path: Path, names: list[str], known: Mapping[str, object]) -> None:
    """Only warns while some service is known, as one table may serve several parts of a corpus."""
    unknown = [name for name in names if name not in known]
    if unknown and len(unknown) == len(names):
        raise InputError(
            f"{path} names no service of the corpus: the first is {unknown[0]!r}. "
            f"{suggest(unknown[0], known)}"
        )
    for name in unknown:
        _logger.warning(f"{path}: skipping {name!r}, which no schema has. {suggest(name, known)}")


def _check_entries(path: Path, ksts: Ksts, service: Service) -> None:
    for kind, entries, known in (
        ("slot", ksts.slots, [slot.name for slot in service.slots]),
        ("intent", ksts.intents, [intent.name for intent in service.intents]),
    ):
        for name, phrases in entries.items():
            if name not in known:
                raise InputError(
                    f"{path}: {service.name} has no {kind} {name!r}. {suggest(name, known)}"
                )
            if not all(phrase.strip() for phrase in phrases):
                raise InputError(f"{path}: {service.name}'s {name} has a blank KST. Remove it.")
