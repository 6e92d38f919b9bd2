"""A stand-in for the decoder that writes the states a test gives it."""

from d3st_jax.data.tokens import Lengths, Tokenizer
from d3st_jax.data.vocabulary import EOS_ID
from d3st_jax.dialogue.records import State
from d3st_jax.dialogue.schemas import load_schema
from d3st_jax.families.card import ModelCard
from d3st_jax.families.t5.search.records import Output
from d3st_jax.families.t5.wiring import T5Predictor
from d3st_jax.prompts import get_format
from d3st_jax.tracking.tracker import Tracker


def service(name, intent, **slots):
    return {
        "service_name": name,
        "slots": [
            {"name": slot, "description": f"the {slot}", "is_categorical": bool(options)}
            | {"possible_values": options}
            for slot, options in slots.items()
        ],
        "intents": [{"name": intent, "description": intent}],
    }


BUSES = service("Buses", "FindBus", stop=[], seat=["Window", "Aisle"], fare=[])
CARS = service("Cars", "RentCar", depot=[], day=[])


def state(intent="NONE", *requested, **values):
    return State(intent, requested, {slot: (value,) for slot, value in values.items()})


class ScriptedDecoder:
    """Answers with `self.answer(request)`: a state, or a text."""

    def __init__(self, vocabulary, answer):
        self.vocabulary, self.answer = vocabulary, answer
        self.calls = []

    def decode(self, requests, on_done=None):
        self.calls.append(requests)
        return [self._output(request) for request in requests]

    def _output(self, request):
        text = self.answer(request)
        if isinstance(text, State):
            text = get_format(request.format).target(text, request.legend)
        tokens = [*self.vocabulary.encode(text), EOS_ID]
        return Output(tokens, [-0.01] * len(tokens))


class Scripted:
    """A tracker whose model says, for each service, whatever was last put in `says`."""

    def __init__(self, vocabulary, schema=(BUSES, CARS), inputs=512, **card):
        self.says = {}
        services = load_schema(schema)
        names = {frozenset(slot.name for slot in s.slots): n for n, s in services.items()}
        self.decoder = ScriptedDecoder(
            vocabulary, lambda r: self.says.get(names[frozenset(r.legend.slots)], State())
        )
        card = ModelCard(**{"decode_prompts": "d3st", "lengths": Lengths(inputs=inputs)} | card)
        predictor = T5Predictor(self.decoder, Tokenizer(vocabulary, card.lengths), card)
        self.tracker = Tracker(services, card, predictor=predictor)
        self.conversation = self.tracker.conversation()

    def user(self, utterance, services=None, **says):
        self.says = says
        return self.conversation.add_user(utterance, services)

    def last_input(self):
        return self.decoder.vocabulary.decode(self.decoder.calls[-1][0].inputs)
