"""The digests by which a run on another project's task knows its data."""

import pytest

seqio = pytest.importorskip("seqio")

from d3st_jax.engines.seqio.route import file_digests  # noqa: E402
from d3st_jax.experiments.experiment import Experiment  # noqa: E402


def test_a_foreign_tasks_digest_follows_its_training_files(tmp_path):
    for name in ("train-0", "train-1", "test"):
        (tmp_path / name).write_text("a\tb\n")
    patterns = {"train": str(tmp_path / "train-*"), "test": str(tmp_path / "test")}
    seqio.TaskRegistry.add("digested", seqio.TextLineDataSource(patterns), output_features={})
    try:
        experiment = Experiment.read([], values={"MIXTURE_OR_TASK_NAME": "digested"})
        before = file_digests(experiment)
        (tmp_path / "test").write_text("a\tc\n")
        assert file_digests(experiment) == before
        (tmp_path / "train-1").write_text("a\tc\n")
        assert file_digests(experiment).keys() == {"digested train files"}
        assert file_digests(experiment) != before
    finally:
        seqio.TaskRegistry.remove("digested")
