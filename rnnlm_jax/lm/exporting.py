"""`export`: a network as a model file for Mikolov's rnnlm."""

from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.rnnlm_file import is_rnnlm_file, write_file
from rnnlm_jax.neural.rnnlm_models import as_rnnlm

MODEL_FILE = "model.rnnlm"


def export(
    lm: PathLike, out: PathLike | None = None, *, file: PathLike | None = None, binary: bool = False
) -> Path:
    """Write the network at `lm` to `file` (default: model.rnnlm in the folder `out`), and return its path."""
    model = open_model(user_path(lm))
    if not isinstance(model, NeuralModel):
        raise UserError(
            f"{lm} is not one network, so rnnlm cannot hold it. Give a run folder of rnnlm-train."
        )
    stored = as_rnnlm(model, str(lm), binary=int(binary))
    with OutputFolder(out, "export", [MODEL_FILE] if file is None else [], [lm]) as folder:
        if file is None:
            path = folder.path / MODEL_FILE
            write_file(folder.staged(MODEL_FILE), stored)
        else:
            write_file(path := folder.named_file(file, "file", "rnnlm model", is_rnnlm_file), stored)
        folder.commit({"file": str(path), "binary": binary, "hidden": len(stored.activation)})
    return path
