"""TRADE (Wu et al., 2019), which tracks MultiWOZ's fixed slots with a GRU that can copy."""

from collections.abc import Sequence

from d3st_jax.data.examples import Examples
from d3st_jax.families.macros import Macro, Settings
from d3st_jax.families.protocol import Family, Predictor, Training
from d3st_jax.families.registry import register_family


@register_family
class TradeFamily(Family):
    """See `wiring`."""

    name = "trade"
    title = "TRADE"
    macros = (
        Macro("TRADE_SIZE", int, 400, "The width of its embeddings and states."),
        Macro("HISTORY_TURNS", int | None, None, "The user's newest turns that it reads, or all."),
        Macro("LEAST_WORD_COUNT", int, 2, "Words in fewer training dialogues are only copied."),
        Macro("GLOVE_PATH", str | None, None, "Word vectors for the embeddings' first columns."),
        Macro("WORD_DROPOUT", float, 0.2, "The share of words that training reads as unknown."),
        Macro("TEACHER_FORCING", float, 0.5, "The share of steps that feed it the gold words."),
        Macro("GATE_WEIGHT", float, 1.0, "The weight of the gate's loss."),
        Macro("VALUE_WEIGHT", float, 1.0, "The weight of the generator's loss."),
    )
    shared_macros = ("LENGTH_BUCKETS", "DROPOUT_RATE")

    def training(self, settings: Settings, examples: Sequence[Examples]) -> Training:
        from d3st_jax.families.trade import wiring

        return wiring.training(settings, examples)

    def predictor(self, settings: Settings, *, live: bool = False) -> Predictor:
        from d3st_jax.families.trade import wiring

        return wiring.TradePredictor(settings)
