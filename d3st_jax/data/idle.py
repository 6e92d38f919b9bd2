"""Training frames that teach a model to write nothing for a service that a turn is not about."""

import random
import re
from collections.abc import Collection

from d3st_jax.data.writer import UserFrame
from d3st_jax.dialogue.records import USER, Dialogue
from d3st_jax.prompts.text import format_turn

# A dialogue's own other services are the hard cases, since their values are in the conversation.
_CHANCE_OF_OWN_SERVICE = 0.6


def idle_frames(
    dialogue: Dialogue, services: Collection[str], *, share: float, seed: int
) -> list[UserFrame]:
    """Gives a share of the user turns one frame each, with an empty state, for another service."""
    if not share:
        return []
    own = {frame.service for turn in dialogue.turns for frame in turn.frames}
    strangers = strangers_to(own, services)
    context = tuple(map(format_turn, dialogue.turns))
    frames = []
    for position, turn in enumerate(dialogue.turns):
        draw = random.Random(f"idle/{seed}/{dialogue.id}/{position}").random
        if turn.speaker != USER or draw() >= share:
            continue
        others = sorted(own - {frame.service for frame in turn.frames})
        pool = (others or strangers) if draw() < _CHANCE_OF_OWN_SERVICE else (strangers or others)
        if pool:
            frames.append(
                UserFrame(
                    dialogue_id=dialogue.id,
                    turn=position,
                    service=pool[int(draw() * len(pool))],
                    context=context[: position + 1],
                )
            )
    return frames


def strangers_to(own: Collection[str], services: Collection[str]) -> list[str]:
    """Picks the services that share no domain with a dialogue's own."""
    # A talk about Buses_1 suits Buses_2 just as well, so no model could learn to ignore it.
    domains = set(map(_domain, own))
    return [name for name in services if _domain(name) not in domains]


def _domain(service: str) -> str:
    return re.sub(r"_\d+$", "", service)
