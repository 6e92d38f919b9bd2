import shutil

import pytest

from d3st_jax.dialogue.corpora import find_corpora, open_corpus
from d3st_jax.errors import InputError


def test_kind_picks_from_a_folder_of_downloads(sgd, multiwoz, tmp_path):
    assert open_corpus(tmp_path, "sgd").path == sgd
    assert open_corpus(str(tmp_path), "multiwoz").path == multiwoz / "MULTIWOZ2.4"
    assert open_corpus(multiwoz).version == "2.4"
    assert [corpus.version for corpus in find_corpora(tmp_path)] == [None, "2.1", "2.2", "2.4"]
    with pytest.raises(InputError, match=r"Name one of these folders: .*sgd.*MULTIWOZ2.4"):
        open_corpus(tmp_path)


def test_another_version_never_stands_in_for_2_4(multiwoz):
    shutil.rmtree(multiwoz / "MULTIWOZ2.4")
    with pytest.raises(InputError, match=r"Name one of these folders: MultiWOZ 2.1"):
        open_corpus(multiwoz, "multiwoz")
    shutil.rmtree(multiwoz / "MultiWOZ_2.2")
    with pytest.raises(InputError, match=r"Name one of these folders: MultiWOZ 2.1"):
        open_corpus(multiwoz, "multiwoz")


def test_a_corpus_of_the_other_kind_is_refused(tiny_sgd, tiny_multiwoz):
    with pytest.raises(InputError, match="kind 'multiwoz' is needed, but there is only SGD's"):
        open_corpus(tiny_sgd, "multiwoz")
    with pytest.raises(InputError, match=r"kind 'sgd' is needed, but there is only MultiWOZ 2.2"):
        open_corpus(tiny_multiwoz / "MultiWOZ_2.2", "sgd")
    with pytest.raises(InputError, match="Did you mean 'multiwoz'"):
        open_corpus(tiny_multiwoz, "MultiWOZ")


@pytest.mark.parametrize(
    ("old", "new", "version"),
    [
        ("MULTIWOZ2.4", "mwz24", "2.4"),
        ("MULTIWOZ2.4", "multiwoz_2_4", "2.4"),
        ("MultiWOZ_2.1", "MULTIWOZ2.1", "2.1"),
        ("MultiWOZ_2.1", "v2.1", "2.1"),
        ("MultiWOZ_2.2", "anything", "2.2"),
    ],
)
def test_a_renamed_version_is_recognised(multiwoz, old, new, version):
    corpus = open_corpus((multiwoz / old).rename(multiwoz / new))
    assert corpus.version == version
    assert len(corpus.split("test").dialogues) == 8


@pytest.mark.parametrize(
    ("name", "message"),
    [("run2024", "Name the folder"), ("MultiWOZ_2.0", "named for MultiWOZ 2.0")],
)
def test_a_version_is_never_guessed(multiwoz, name, message):
    with pytest.raises(InputError, match=message):
        open_corpus((multiwoz / "MULTIWOZ2.4").rename(multiwoz / name))


def test_version_2_2_without_its_acts_is_still_recognised(multiwoz):
    (multiwoz / "MultiWOZ_2.2/dialog_acts.json").unlink()
    with pytest.raises(InputError, match=r"dialog_acts.json, which is missing"):
        open_corpus(multiwoz / "MultiWOZ_2.2").split("dev")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere", "does not exist"),
        ("test/schema.json", "is a file"),
        ("test", "looks like one split"),
        ("sgd_x", "holds no corpus"),
    ],
)
def test_a_wrong_path_is_explained(tiny_sgd, name, message):
    with pytest.raises(InputError, match=message):
        open_corpus(tiny_sgd / name)


def test_an_empty_path_is_not_the_current_folder(tiny_sgd, monkeypatch):
    monkeypatch.chdir(tiny_sgd)
    with pytest.raises(InputError, match="path is empty"):
        open_corpus("")
