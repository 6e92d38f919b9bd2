"""Registers the table of tasks with SeqIO. Nothing is read or fetched until a task is used.

Import it as `d3st_jax.tasks`, never as `tasks`, which would register every task twice.
"""

import os

# Otherwise TensorFlow and Google's client look for a cloud machine's metadata server.
os.environ.setdefault("NO_GCE_CHECK", "true")

from tensorflow_datasets.core.utils import gcs_utils

from d3st_jax.tasks.registry import check_cache, configure, register_decoding, register_tasks
from d3st_jax.tasks.vocabulary import OUTPUT_FEATURES

__all__ = ["OUTPUT_FEATURES", "check_cache", "configure", "register_decoding", "register_tasks"]

# TFDS has no public switch for its look-ups in Google's bucket, which some releases leave on.
gcs_utils._is_gcs_disabled = True
register_tasks()
