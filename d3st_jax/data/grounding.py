"""Decides where a task's KSTs come from, and keeps the scored split out of its own prompts."""

import hashlib
import logging
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from d3st_jax.data.domains import leaving_out
from d3st_jax.data.task_table import Task
from d3st_jax.data.writer import has_questions
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.dialogue.records import MAIN_DOMAINS, Dialogue, Service
from d3st_jax.errors import InputError, check_choice
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.grounded import KSTS_PER_ITEM
from d3st_jax.prompts.ksts.mining import mine_ksts
from d3st_jax.prompts.ksts.table_mining import as_ksts, keep_attested, mine_items
from d3st_jax.prompts.ksts.tables import KstTable, TableSource, all_services, read_table

# KSTs under the original schema's names, and what a score's signature should say of them.
_Grounding = tuple[Mapping[str, Ksts], dict[str, str]]

_QUOTES = " (quotes the scored split)"
_ASK = "set ksts_from_scored_split (for `d3st examples`, add --ksts_from_scored_split)"
# Kept as long as its corpus, so that six schema variants mine once.
_MINED: weakref.WeakKeyDictionary[Corpus, dict[object, Mapping[str, Ksts]]]
_MINED = weakref.WeakKeyDictionary()
_logger = logging.getLogger(__name__)


def training_ksts(task: Task, corpus: Corpus) -> _Grounding:
    """Gives the KSTs for training, none of them for a left-out domain, and their recipe."""
    if get_format(task.prompts).kst_source == "none":
        return {}, {}
    if task.kst_table is None:
        return _mined(task, corpus, task.prompts, "train", task.left_out_domain)
    path = Path(task.kst_table).expanduser()
    table = read_table(path, corpus)
    if table.source is not None and table.source.corpus == corpus.kind:
        if table.source.split != "train":
            _check_asked_for(task, path, table.source.split)
        if task.left_out_domain not in (None, table.source.left_out_domain):
            raise InputError(
                f"{path} was mined with {task.left_out_domain} in, so other domains may have "
                f"borrowed its KSTs. Mine it with --left_out_domain {task.left_out_domain}."
            )
    ksts = table.ksts
    if task.left_out_domain:
        services = _trained_services(corpus, task.left_out_domain)
        ksts = {name: _only_for(services[name], of_service) for name, of_service in ksts.items()}
    return ksts, {"ksts": _describe(path, table)}


def decoding_ksts(task: Task, corpus: Corpus, prompts: str, scored: str) -> _Grounding:
    """Gives the KSTs for decoding the split `scored` in the format `prompts`, and their recipe."""
    if get_format(prompts).kst_source == "none":
        return {}, {}
    if task.decode_kst_table is not None:
        path = Path(task.decode_kst_table).expanduser()
        table = read_table(path, corpus)
        source = table.source
        if source is None or (source.corpus, source.split) != (corpus.kind, scored):
            return table.ksts, {"ksts": _describe(path, table)}
        _check_asked_for(task, path, scored)
        return table.ksts, {"ksts": _describe(path, table) + _QUOTES}
    if task.ksts_from_scored_split:
        ksts, recipe = _mined(task, corpus, prompts, scored, None)
        return ksts, recipe | {"ksts": recipe["ksts"] + _QUOTES}
    if scored == "train":
        raise InputError(
            f"{prompts} prompts take their KSTs from the train split, which is the one being "
            f"decoded. Decode another split, or {_ASK}."
        )
    return _mined(task, corpus, prompts, "train", task.left_out_domain)


def mining_inputs(
    corpus: Corpus, split: str, left_out_domain: str | None = None
) -> tuple[Sequence[Dialogue], dict[str, Service]]:
    """Gives the dialogues to mine and the services to mine for, without a left-out domain."""
    if split not in corpus.splits():
        raise InputError(
            f"KSTs are mined from the {split} split, which {corpus.path} lacks. Add that split, "
            "or use a KST table from elsewhere."
        )
    dialogues = corpus.split(split).dialogues
    if left_out_domain is None:
        return dialogues, all_services(corpus) | dict(corpus.services(split))
    rule = leaving_out(left_out_domain)
    (service,) = corpus.services(split).values()
    kept = [rule.without_blocked_labels(dialogue, service) for dialogue in dialogues]
    return kept, _trained_services(corpus, left_out_domain)


def mine_table(
    corpus: Corpus,
    split: str = "train",
    *,
    count: int = KSTS_PER_ITEM,
    extraction: str = "question",
    keep_confirmations: bool = False,
    left_out_domain: str | None = None,
) -> tuple[KstTable, list[str]]:
    """Mines `count` KSTs for each slot and intent, and says where each KST came from."""
    if left_out_domain is not None:
        if corpus.kind != "multiwoz":
            raise InputError("--left_out_domain applies only to mining MultiWOZ. Drop it.")
        check_choice("domain to leave out", left_out_domain, MAIN_DOMAINS)
    items = mine_items(
        *mining_inputs(corpus, split, left_out_domain),
        count=count,
        extraction=extraction,
        keep_confirmations=keep_confirmations,
    )
    if not any(item.ksts for item in items):
        raise InputError(
            f"The {split} split of {corpus.path} gives no KSTs. Label its turns with dialogue "
            "acts such as REQUEST and INFORM_INTENT, or write a table yourself."
        )
    table = KstTable(as_ksts(items), TableSource(corpus.kind, split, left_out_domain))
    return table, [origin for item in items for origin in item.ksts.values()]


def attested_table(path: Path, corpus: Corpus, split: str = "train") -> KstTable:
    """Reads a table, in which the split's own services keep only phrases that occur in it."""
    table = read_table(path, corpus)
    dialogues, _ = mining_inputs(corpus, split)
    return KstTable(keep_attested(table.ksts, dialogues, corpus.services(split)), table.source)


def _trained_services(corpus: Corpus, left_out_domain: str) -> dict[str, Service]:
    rule = leaving_out(left_out_domain)
    return {name: rule.narrow(service) for name, service in all_services(corpus).items()}


def _only_for(service: Service, ksts: Ksts) -> Ksts:
    slots = {slot.name: ksts.slots[slot.name] for slot in service.slots if slot.name in ksts.slots}
    return Ksts(slots, ksts.intents)


def _mined(
    task: Task, corpus: Corpus, prompts: str, split: str, left_out_domain: str | None
) -> _Grounding:
    as_table = get_format(prompts).kst_source == "table"
    rule, confirmations = task.kst_extraction, task.keep_confirmations
    key = (as_table, split, left_out_domain, rule, confirmations)
    mined = _MINED.setdefault(corpus, {})
    if key not in mined:
        inputs = mining_inputs(corpus, split, left_out_domain)
        if as_table:
            _logger.info(f"No KST table is named for {prompts}: mining one from the {split} split.")
            ksts = as_ksts(mine_items(*inputs, extraction=rule, keep_confirmations=confirmations))
        else:
            ksts = mine_ksts(*inputs, extraction=rule, keep_confirmations=confirmations)
        found = any(any(k.slots.values()) or any(k.intents.values()) for k in ksts.values())
        if not found and not has_questions(inputs[1].values()):
            _logger.warning(
                f"The {split} split of {corpus.path} gives no KSTs, so {prompts} prompts hold "
                "none. Label its turns with dialogue acts, or name a KST table."
            )
        mined[key] = ksts
    source = f"table mined from the {split} split" if as_table else f"{split} split"
    recipe = {"ksts": source, "kst_extraction": rule}
    return mined[key], recipe | ({"confirmations": "kept"} if confirmations else {})


def _check_asked_for(task: Task, path: Path, split: str) -> None:
    # The folder of mined schemas is known to quote the test split, so naming it is asking.
    if not (task.ksts_from_scored_split or path.is_dir()):
        raise InputError(
            f"{path} quotes the {split} split, which would flatter scores on it. Use a table "
            f"mined from the train split, or {_ASK}."
        )
    _logger.warning(f"The KSTs in {path} quote the {split} split, which may flatter scores on it.")


def _describe(path: Path, table: KstTable) -> str:
    """Names a table by its content too, since people edit tables."""
    digest = hashlib.sha256(msgspec.json.encode(table.ksts, order="sorted")).hexdigest()[:8]
    source = f"the {table.source.split} split" if table.source else "an unrecorded source"
    return f"table {path.resolve().name} #{digest} from {source}"
