"""A task's texts, for the commands that read one and train nothing."""

from rnnlm_jax.core.errors import UserError, require


def text_of_task(task: str, split: str, text: object) -> tuple[str, str]:
    """The path and encoding of a task's `valid` or `test` text. `text` is the value of `text=`."""
    # The trainer's settings are slow to import.
    from rnnlm_jax.cli.named_configs import data_config
    from rnnlm_jax.text.tasks import locate_texts

    require(text is None, "text", text, f"left out with task={task}, which names the text")
    _, valid, test = locate_texts(data := data_config(task))
    if (path := valid if split == "valid" else test) is None:
        raise UserError(f"The task {task} has no data.{split}. Give text=FILE in its place.")
    return path, data.encoding


def source_of_task(task: str, split: str) -> str | None:
    """The path of that text's source, if the task has parallel text."""
    from rnnlm_jax.cli.named_configs import data_config
    from rnnlm_jax.text.tasks import CORPORA, locate_sources

    data = data_config(task)
    corpus = None if data.train else CORPORA.get(data.corpus or "")
    of_corpus = locate_sources(data)[1 if split == "valid" else 2] if corpus and corpus.source else None
    return getattr(data.source, split) or of_corpus
