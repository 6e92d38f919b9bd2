"""Fixtures for the SeqIO tasks."""

import pytest


@pytest.fixture
def configure(tiny_sgd, tiny_vocabulary):
    """Sets the tasks up for the tiny corpus, and restores SeqIO's globals afterwards."""
    import seqio

    from d3st_jax import tasks

    def set_up(**settings):
        tasks.configure(
            **{"vocabulary": str(tiny_vocabulary), "data_dir": str(tiny_sgd)} | settings
        )

    set_up()
    yield set_up
    tasks.configure()
    seqio.set_global_cache_dirs([])
    seqio.set_tfds_data_dir_override(None)
