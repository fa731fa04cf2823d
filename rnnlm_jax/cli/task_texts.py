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
