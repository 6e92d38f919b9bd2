"""Greedy search with no cache, no drafts and no pool, to check the fast path against."""

import jax
import numpy as np

from d3st_jax.data.batches import padded
from d3st_jax.data.vocabulary import EOS_ID


def _logits(network, params, inputs, targets):
    return network.apply({"params": params}, inputs, targets)


logits_of = jax.jit(_logits, static_argnums=0)


def plain_greedy(network, params, rows, limit):
    inputs = padded(rows, len(rows), max(map(len, rows)))
    targets = np.zeros((len(rows), limit), np.int32)
    for position in range(limit):
        targets[:, position] = logits_of(network, params, inputs, targets)[:, position].argmax(-1)
        if (targets == EOS_ID).any(axis=1).all():
            break
    outputs = targets.tolist()
    return [row[: row.index(EOS_ID) + 1] if EOS_ID in row else row for row in outputs]


def log_probs_of(network, params, rows, outputs):
    inputs = padded(rows, len(rows), max(map(len, rows)))
    targets = padded(outputs, len(rows), max(map(len, outputs)))
    log_probs = np.asarray(jax.nn.log_softmax(logits_of(network, params, inputs, targets)))
    return [log_probs[i, range(len(row)), row] for i, row in enumerate(outputs)]
