"""Mines a KST table, doing by rule what Coca et al. (2023) did by hand."""

import collections
import itertools
import re
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence

from d3st_jax.dialogue.records import Dialogue, Record, Service, Turn
from d3st_jax.errors import check_at_least
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.grounded import KSTS_PER_ITEM
from d3st_jax.prompts.ksts.extraction import topic_words, words_around
from d3st_jax.prompts.ksts.mining import kst_turns, mine_ksts
from d3st_jax.prompts.text import format_phrase, name_as_words

# Where an item's KSTs come from, in the order in which they are tried.
ORIGINS = ("own turns", "other services", "words around values")

_WORD = re.compile(r"\w+")
# A slot can be given a value in thousands of turns, and the first hundreds show the usual words.
_MOST_PHRASES = 200
# Without a limit, each of the services that share a slot's name would read all the others' KSTs.
_MOST_LENDERS = 32


class MinedItem(Record, frozen=True):
    """A slot's or intent's KSTs, each mapped to its origin."""

    service: str
    kind: str
    name: str
    ksts: dict[str, str]


class _Item(Record, frozen=True):
    """A slot or intent. Those of one `kind` and `stem` are the same item in other services.

    Attributes:
        subject: What its service or domain is about, such as buses.
    """

    service: str
    kind: str
    name: str
    stem: str
    family: str
    subject: frozenset[str]


def mine_items(
    dialogues: Sequence[Dialogue],
    services: Mapping[str, Service],
    *,
    count: int = KSTS_PER_ITEM,
    extraction: str = "question",
    keep_confirmations: bool = False,
) -> list[MinedItem]:
    """Chooses up to `count` varied KSTs for each item, even of services with no dialogue."""
    check_at_least("The number of KSTs an item", count, 1)
    mined = mine_ksts(
        dialogues, services, extraction=extraction, keep_confirmations=keep_confirmations
    )
    items = [item for service in services.values() for item in _items(service)]
    own = {item: getattr(mined[item.service], item.kind).get(item.name, ()) for item in items}
    namesakes = _lenders(item for item in items if own[item])
    chosen: dict[_Item, dict[str, str]] = {item: {} for item in items}

    def fill(item: _Item, phrases: Iterable[str], origin: str) -> None:
        if len(chosen[item]) < count:
            varied = choose_varied(list(phrases), count - len(chosen[item]), list(chosen[item]))
            chosen[item] |= dict.fromkeys(varied, origin)

    for item in items:
        kin, others = (
            [other for other in namesakes[item.kind, item.stem, family] if other != item]
            for family in (item.family, None)
        )
        fill(item, own[item], ORIGINS[0])
        for lenders in (kin, others):
            fill(item, (k for o in lenders for k in _on_topic(own[o], o, item)), ORIGINS[1])
        fill(item, (k for o in others for k in own[o]), ORIGINS[1])
    short = [item for item in items if item.kind == "slots" and len(chosen[item]) < count]
    stems = {item.stem for item in short}
    donors = [item for item in items if item.kind == "slots" and item.stem in stems]
    around = _words_around_values(dialogues, {(item.service, item.name) for item in donors})
    namesakes = _lenders(item for item in donors if around[item.service, item.name])
    for item in short:
        fill(item, around[item.service, item.name], ORIGINS[2])
        others = namesakes[item.kind, item.stem, None]
        fill(item, (k for o in others for k in around[o.service, o.name]), ORIGINS[2])
    return [MinedItem(item.service, item.kind, item.name, chosen[item]) for item in items]


def _lenders(items: Iterable[_Item]) -> dict[tuple[str, str, str | None], list[_Item]]:
    """Files the first items of each kind and stem under their family, and under None for any."""
    lenders = collections.defaultdict[tuple[str, str, str | None], list[_Item]](list)
    for item in items:
        for family in (item.family, None):
            if len(filed := lenders[item.kind, item.stem, family]) < _MOST_LENDERS:
                filed.append(item)
    return lenders


def as_ksts(items: Iterable[MinedItem]) -> dict[str, Ksts]:
    """Files mined items by service. One without KSTs gets an empty list, for a person to fill."""
    found: dict[str, dict[str, dict[str, tuple[str, ...]]]] = {}
    for item in items:
        kinds = found.setdefault(item.service, {"slots": {}, "intents": {}})
        kinds[item.kind][item.name] = tuple(item.ksts)
    return {name: Ksts(kinds["slots"], kinds["intents"]) for name, kinds in found.items()}


def _items(service: Service) -> Iterator[_Item]:
    family = service.name.rpartition("_")[0] or service.name  # Hotels_2 is closest to Hotels_4.
    names = [family, *(intent.name for intent in service.intents)]
    subject = topic_words(" ".join([*map(name_as_words, names), service.description.lower()]))
    for slot in service.slots:
        stem = slot.name.removeprefix(f"{slot.domain}-")
        about = topic_words(slot.domain) or subject
        yield _Item(service.name, "slots", slot.name, stem, family, about)
    for intent in service.intents:
        yield _Item(service.name, "intents", intent.name, intent.name, family, subject)


def _on_topic(phrases: Iterable[str], lender: _Item, item: _Item) -> Iterator[str]:
    """Leaves out "what date is the event" when the date of a meal borrows from that of an event."""
    foreign = lender.subject - item.subject - topic_words(name_as_words(item.name))
    return (phrase for phrase in phrases if foreign.isdisjoint(topic_words(phrase)))


def choose_varied(phrases: Sequence[str], count: int, taken: Sequence[str] = ()) -> list[str]:
    """Picks phrases that are typical of all of them, yet unlike each other and those taken.

    Distance alone would pick the typing errors and the turns that were labelled wrongly.
    """
    occurrences = collections.Counter(phrases)
    words = {phrase: _word_set(phrase) for phrase in sorted(occurrences)}
    uses: collections.Counter[str] = collections.Counter()
    for phrase, times in occurrences.items():
        for word in words[phrase]:
            uses[word] += times
    usual_length = uses.total() / max(len(phrases), 1)
    # In proportion to a phrase's mean Dice overlap with the others.
    typical = {
        p: sum(uses[w] for w in ws) / (len(ws) + usual_length) for p, ws in words.items() if ws
    }
    novelty = dict.fromkeys(typical, 1.0)
    chosen: list[str] = []
    newest = taken
    while len(chosen) < count:
        for near in map(_word_set, newest):
            novelty = {p: min(n, _distance(words[p], near)) for p, n in novelty.items()}
        best = max(novelty, key=lambda phrase: typical[phrase] * novelty[phrase], default=None)
        if best is None or not novelty[best]:
            break
        chosen.append(best)
        newest = [best]
    return chosen


def diversity(phrases: Iterable[str]) -> float | None:
    """Gives the mean Jaccard distance between the phrases' words, or None without a pair."""
    pairs = itertools.combinations(map(_word_set, phrases), 2)
    distances = [_distance(a, b) for a, b in pairs]
    return statistics.fmean(distances) if distances else None


def _word_set(phrase: str) -> frozenset[str]:
    return frozenset(_WORD.findall(phrase))


def _distance(first: frozenset[str], second: frozenset[str]) -> float:
    shared = len(first & second)
    return 1 - shared / max(len(first) + len(second) - shared, 1)


def _words_around_values(
    dialogues: Iterable[Dialogue], wanted: set[tuple[str, str]]
) -> dict[tuple[str, str], list[str]]:
    found: dict[tuple[str, str], list[str]] = {key: [] for key in wanted}
    for dialogue in dialogues if wanted else ():
        for turn in dialogue.turns:
            for frame in turn.frames:
                for action in frame.actions:
                    if action.act in ("INFORM", "CONFIRM") and action.values:
                        phrases = found.get((frame.service, action.slot))
                        if phrases is not None and len(phrases) < _MOST_PHRASES:
                            phrases += _around(turn, action.values[0])
    return found


def _around(turn: Turn, value: str) -> list[str]:
    values = [v for frame in turn.frames for action in frame.actions for v in action.values]
    phrase = words_around(turn.utterance, value, values)
    return [phrase] if phrase else []


def keep_attested(
    ksts: Mapping[str, Ksts], dialogues: Iterable[Dialogue], services: Mapping[str, Service]
) -> dict[str, Ksts]:
    """Keeps, for these services, only phrases that occur in one of the item's own KST turns."""
    said: dict[tuple[str, str, str], list[str]] = collections.defaultdict(list)
    for turn in kst_turns(dialogues, services):
        said[turn.service, turn.kind, turn.name].append(format_phrase(turn.utterance))

    def attested(name: str, kind: str) -> dict[str, list[str]]:
        return {
            item: [p for p in phrases if any(format_phrase(p) in u for u in said[name, kind, item])]
            for item, phrases in getattr(ksts[name], kind).items()
        }

    return {
        name: Ksts(attested(name, "slots"), attested(name, "intents")) if name in services else own
        for name, own in ksts.items()
    }
