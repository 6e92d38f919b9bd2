"""Decides where a task's KSTs come from, and keeps the scored split out of its own prompts."""

from d3st_jax.data.tasks import Task
from d3st_jax.dialogue.corpus import Corpus
from d3st_jax.errors import InputError
from d3st_jax.prompts import get_format
from d3st_jax.prompts.format import Ksts
from d3st_jax.prompts.mining import mine_ksts


def training_ksts(task: Task, corpus: Corpus) -> tuple[dict[str, Ksts], dict[str, str]]:
    """Gives the KSTs for training, under the original schema's names, and their recipe."""
    return decoding_ksts(task, corpus, task.prompts, "")


def decoding_ksts(
    task: Task, corpus: Corpus, prompts: str, scored: str
) -> tuple[dict[str, Ksts], dict[str, str]]:
    """Gives the KSTs for decoding a split, under the original schema's names, and their recipe."""
    source = get_format(prompts).kst_source
    if source == "none":
        return {}, {}
    if source == "table" or task.kst_table or task.decode_kst_table or task.left_out_domain:
        raise InputError("KST tables and left-out domains are not supported yet.")
    train = corpus.split("train")
    ksts = mine_ksts(
        train.dialogues,
        train.services,
        extraction=task.kst_extraction,
        keep_confirmations=task.keep_confirmations,
    )
    return ksts, {"ksts": "train split", "kst_extraction": task.kst_extraction}
