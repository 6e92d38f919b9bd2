"""The TFDS builders."""

import json
import shutil

import msgspec
import pytest

seqio = pytest.importorskip("seqio")

import tensorflow_datasets as tfds  # noqa: E402

from d3st_jax.dialogue.corpora import open_corpus  # noqa: E402
from d3st_jax.dialogue.records import Service  # noqa: E402
from d3st_jax.errors import InputError  # noqa: E402
from d3st_jax.tasks import builders  # noqa: E402


def build(builder, folder):
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=folder))


@pytest.mark.parametrize("folder", [None, "MULTIWOZ2.4", "MultiWOZ_2.2"])
def test_dialogues_and_schemas_come_back_whole(tiny_sgd, tiny_multiwoz, tmp_path, folder):
    corpus = open_corpus(tiny_multiwoz / folder if folder else tiny_sgd)
    name = f"d3st_multiwoz/{corpus.version}" if folder else "d3st_sgd"
    build(tfds.builder(name, data_dir=tmp_path), corpus.path)
    builder = tfds.builder(name, data_dir=tmp_path)
    assert set(builder.info.splits) == {"train", "validation", "test"}
    for theirs, ours in (("train", "train"), ("validation", "dev"), ("test", "test")):
        dialogues = {d.id: d for d in builders.read_dialogues(builder.as_dataset(theirs))}
        assert dialogues == {d.id: d for d in corpus.split(ours).dialogues}
        services = msgspec.convert(builder.info.metadata["schemas"][theirs], list[Service])
        assert services == list(corpus.services(ours).values())


def test_another_version_than_the_config_is_refused(tiny_multiwoz, tmp_path):
    with pytest.raises(InputError, match=r"is MultiWOZ 2\.2, not 2\.4"):
        build(builders.D3stMultiwoz(data_dir=tmp_path), tiny_multiwoz / "MultiWOZ_2.2")


def test_tasks_read_tfds_when_a_folder_is_named(configure, tiny_sgd, tmp_path):
    def rows():
        task = seqio.get_mixture_or_task("sgd_kst_random")
        return [e["row"] for e in task.get_dataset(shuffle=False, seed=0).as_numpy_iterator()]

    expected = rows()
    seqio.set_tfds_data_dir_override(str(tmp_path / "tfds"))
    assert rows() == expected
    assert (tmp_path / "tfds" / "d3st_sgd" / "1.0.0").is_dir()

    smaller = shutil.copytree(tiny_sgd, tmp_path / "smaller")
    file = smaller / "train" / "dialogues_001.json"
    file.write_text(json.dumps(json.loads(file.read_text())[1:]))
    configure(data_dir=str(smaller))
    with pytest.raises(InputError, match="Remove that folder"):
        rows()
