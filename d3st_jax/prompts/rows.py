"""The row of an examples or predictions file."""

import msgspec

from d3st_jax.dialogue.records import Record, State
from d3st_jax.prompts.format import Legend, get_format

ROW_VERSION = 1


class Row(Record, frozen=True, kw_only=True, omit_defaults=True):
    """One example, and a model's output for it once there is one.

    Attributes:
        row_version: The version of this layout.
        id: Distinct within a split.
        turn: The user turn's position among all turns of its dialogue, from 0.
        service: The service's name, under the variant if there is one.
        format: The prompt format, whose parser reads `prediction` with `legend`.
        variant: The schema variant, or None for the corpus's own schema.
        rows_in_frame: How many rows make up the frame's state, where each asks for one slot.
        recipe: Settings that bear on the score, such as where KSTs came from. They are copied
            into its signature.
        chosen_services: The services that the model took the turn to be about, if it was not told.
    """

    row_version: int
    id: str
    dialogue_id: str
    turn: int
    service: str
    inputs: str
    targets: str
    format: str
    variant: str | None
    legend: Legend
    rows_in_frame: int = 1
    recipe: dict[str, str] = msgspec.field(default_factory=dict)
    prediction: str | None = None
    chosen_services: tuple[str, ...] | None = None

    @property
    def state(self) -> State:
        """The prediction, as its format's parser reads it."""
        return get_format(self.format).parse(self.prediction or "", self.legend).state
