"""Sorts what is wrong in a frame by kind."""

from d3st_jax.dialogue.records import Record
from d3st_jax.scoring.results import FrameResult

KINDS = MISSED, INVENTED, WRONG_VALUE, WRONG_SLOT, MALFORMED = (
    "missed",
    "invented",
    "wrong value",
    "wrong slot",
    "malformed",
)


class Mistake(Record, frozen=True):
    """One mistake. For `wrong slot`, `predicted` names the slot that got the gold value."""

    kind: str
    slot: str = ""
    gold: str = ""
    predicted: str = ""

    def __str__(self) -> str:
        return {
            MISSED: f"{self.slot} should be “{self.gold}”",
            INVENTED: f"{self.slot} is “{self.predicted}”, but has no value",
            WRONG_VALUE: f"{self.slot} is “{self.predicted}”, not “{self.gold}”",
            WRONG_SLOT: f"“{self.gold}” is in {self.predicted}, not in {self.slot}",
            MALFORMED: self.predicted,
        }[self.kind]


def mistakes(frame: FrameResult) -> list[Mistake]:
    """Lists a frame's mistakes. A value under another slot's name is one mistake, not two."""
    gold, predicted = (
        {slot: values for slot in frame.wrong_slots if (values := state.slot_values.get(slot))}
        for state in (frame.gold, frame.predicted)
    )
    found = []
    for slot, spellings in list(gold.items()):
        wanted = {spelling.lower() for spelling in spellings}
        holders = [
            s for s, values in predicted.items() if s != slot and values[0].lower() in wanted
        ]
        if holders:
            found.append(Mistake(WRONG_SLOT, slot, spellings[0], holders[0]))
            del gold[slot], predicted[holders[0]]
    for slot in gold | predicted:
        kind = MISSED if slot not in predicted else WRONG_VALUE if slot in gold else INVENTED
        found.append(Mistake(kind, slot, gold.get(slot, ("",))[0], predicted.get(slot, ("",))[0]))
    if frame.faults:
        found.append(Mistake(MALFORMED, predicted=", ".join(dict.fromkeys(frame.faults))))
    return found
