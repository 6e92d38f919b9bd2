"""Our vocabulary as SeqIO's, read when it is first needed."""

from collections.abc import Iterable, Sequence

import seqio
import tensorflow as tf
import tensorflow_text

from d3st_jax.data.vocabulary import EOS_ID, PAD_ID, Vocabulary
from d3st_jax.families.t5.store import open_vocabulary

DEFAULT_VOCABULARY = "google/t5-v1_1-base"


class TaskVocabulary(seqio.Vocabulary):
    """A vocabulary with the markers. Its special ids are known without reading it.

    Attributes:
        source: The vocabulary, or a file, folder or hub model to read it from.
    """

    eos_id = EOS_ID
    bos_id = None
    # SeqIO would spell the embedding's spare rows as this id, but they stand for nothing.
    unk_id = None

    def __init__(self, source: Vocabulary | str = DEFAULT_VOCABULARY) -> None:
        super().__init__()
        self.source = source

    def open(self) -> Vocabulary:
        """Gives the vocabulary itself."""
        if isinstance(self.source, str):
            self.source = open_vocabulary(self.source)
        return self.source

    @property
    def _base_vocab_size(self) -> int:
        return len(self.open())

    def _encode(self, s: str) -> Sequence[int]:
        return self.open().encode(s)

    def _decode(self, ids: Iterable[int]) -> str:
        return self.open().decode(ids)

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        return tensorflow_text.SentencepieceTokenizer(self.open().proto).tokenize(s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        known = tf.where(ids < self._base_vocab_size, ids, PAD_ID)
        return tensorflow_text.SentencepieceTokenizer(self.open().proto).detokenize(known)


# One object for all tasks, so that a mixture with a user's own follows the model's vocabulary.
VOCABULARY = TaskVocabulary()
OUTPUT_FEATURES = {name: seqio.Feature(VOCABULARY) for name in ("inputs", "targets")}
