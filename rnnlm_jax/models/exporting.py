"""`export`: a network as a model file for Mikolov's rnnlm."""

from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.models.loading import ModelSource, as_model, name_of, path_of
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.storage.rnnlm_conversion import as_rnnlm
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, write_file

MODEL_FILE = "model.rnnlm"


def export(
    lm: ModelSource, out: PathLike | None = None, *, file: PathLike | None = None, binary: bool = False
) -> Path:
    """Write a network as a model file for Mikolov's rnnlm.

    Args:
        lm: A network that rnnlm can hold (see docs/from-rnnlm.md), or its path.
        out: The folder for result.json. By default, a temporary one.
        file: The file to write. By default, model.rnnlm in `out`.
        binary: Write rnnlm's binary format, in place of text.

    Returns:
        The model file's path.

    Example:
        >>> path = rnnlm_jax.export("my-run", "exported")
        >>> path.name, path.read_text().splitlines()[0]
        ('model.rnnlm', 'version: 10')
    """
    model = as_model(lm)
    if not isinstance(model, NeuralModel):
        raise UserError(
            f"{name_of(lm)} is not one network, so rnnlm cannot hold it. Give a run folder of rnnlm-train."
        )
    stored = as_rnnlm(model, name_of(lm), binary=int(binary))
    with OutputFolder(out, "export", [MODEL_FILE] if file is None else [], [path_of(lm)]) as folder:
        if file is None:
            path = folder.path / MODEL_FILE
            write_file(folder.staged(MODEL_FILE), stored)
        else:
            path = folder.named_file(file, "file", "rnnlm model", is_rnnlm_file)
            write_file(path, stored)
        folder.commit({"file": str(path), "binary": binary, "hidden": len(stored.activation)})
    return path
