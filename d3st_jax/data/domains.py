"""Which turns and slots of a service with several domains, such as MultiWOZ's, become examples."""

import dataclasses
from collections.abc import Iterable

import msgspec

from d3st_jax.dialogue.records import MAIN_DOMAINS, Dialogue, Service, State

LEFT_OUT_RULES = ("turns", "labels")
# They occur in MultiWOZ's training split alone, and the report's zero-shot runs never use them.
_MINOR_DOMAINS = ("hospital", "police")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DomainRule:
    """Narrows a service before a format sees it. Slots without a domain are always described.

    Attributes:
        blocked: A turn with a value in one of these domains gives no example.
        unlabelled: These domains' values are removed from the states, and a dialogue with no
            others gives no example.
        needed: If set, a dialogue with no value in this domain gives no example.
        hidden: These domains are not described.
        only: If set, no other domain is described.
        active_only: Describes just the domains with a value in the gold state, revealing them.
        prefix: Whether descriptions start with their domain.
    """

    blocked: frozenset[str] = frozenset()
    unlabelled: frozenset[str] = frozenset()
    needed: str | None = None
    hidden: frozenset[str] = frozenset()
    only: str | None = None
    active_only: bool = False
    prefix: bool = True

    def keeps(self, service: Service, state: State) -> bool:
        """Says whether a frame gives an example."""
        return not self.blocked or self.blocked.isdisjoint(_active_domains(service, state))

    def keeps_dialogue(self, service: Service, states: Iterable[State]) -> bool:
        """Says whether a dialogue with these states gives any example."""
        active = {domain for state in states for domain in _active_domains(service, state)}
        return self.needed in (None, *active) and not (active and active <= self.unlabelled)

    def labels(self, service: Service, state: State) -> State:
        """Gives a state without its values in the unlabelled domains."""
        removed = {slot.name for slot in service.slots if slot.domain in self.unlabelled}
        kept = {slot: values for slot, values in state.slot_values.items() if slot not in removed}
        return msgspec.structs.replace(state, slot_values=kept)

    def revealed(self, service: Service, state: State) -> frozenset[str] | None:
        """Gives all that the prompt may know of the gold state: its domains, or None."""
        return _active_domains(service, state) if self.active_only else None

    def narrow(self, service: Service, revealed: frozenset[str] | None = None) -> Service:
        """Gives the service as its prompt describes it."""
        slots = tuple(
            slot if self.prefix else msgspec.structs.replace(slot, domain="")
            for slot in service.slots
            if not slot.domain
            or (
                slot.domain not in self.hidden
                and self.only in (None, slot.domain)
                and (revealed is None or slot.domain in revealed)
            )
        )
        return msgspec.structs.replace(service, slots=slots)

    def without_blocked_labels(self, dialogue: Dialogue, service: Service) -> Dialogue:
        """Removes the frames of each blocked user turn and of the reply to it."""
        turns = []
        kept = True
        for turn in dialogue.turns:
            if states := [frame.state for frame in turn.frames if frame.state is not None]:
                kept = all(self.keeps(service, state) for state in states)
            turns.append(turn if kept else msgspec.structs.replace(turn, frames=()))
        return msgspec.structs.replace(dialogue, turns=tuple(turns))


def leaving_out(
    domain: str, *, described: str = "seen", testing: bool = False, rule: str = "turns"
) -> DomainRule:
    """Gives the rule for training without a domain, or for testing on that domain.

    Args:
        domain: The domain that training never sees.
        described: `seen`, `all` or `unseen`: the report's strategies A, B and C.
        testing: Sets the other domains apart, in place of this one.
        rule: What goes with a domain that is set apart: the `turns` with a value in it, as in the
            report, or just its `labels`, as in TRADE.
    """
    untrained = frozenset([domain, *_MINOR_DOMAINS])
    others = frozenset([*MAIN_DOMAINS, *_MINOR_DOMAINS]) - {domain}
    apart = others if testing else untrained
    return DomainRule(
        blocked=apart if rule == "turns" else frozenset(),
        unlabelled=apart if rule == "labels" else frozenset(),
        needed=domain if testing and rule == "labels" else None,
        hidden=untrained if described == "seen" else frozenset(),
        only=domain if described == "unseen" else None,
    )


def _active_domains(service: Service, state: State) -> frozenset[str]:
    return frozenset([slot.domain for slot in service.slots if state.slot_values.get(slot.name)])
