"""`export`: a network as a model file for Mikolov's rnnlm."""

from pathlib import Path

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import PathLike, output_folder, output_path, result_folder, write_result
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.rnnlm_file import is_rnnlm_file, write_file
from rnnlm_jax.neural.rnnlm_models import as_rnnlm

MODEL_FILE = "model.rnnlm"


def export(
    lm: PathLike, out: PathLike | None = None, *, file: PathLike | None = None, binary: bool = False
) -> Path:
    """Write the network at `lm` to `file` (default: model.rnnlm in the folder `out`), and return its path."""
    model = open_model(Path(lm).expanduser())
    if not isinstance(model, NeuralModel):
        raise UserError(
            f"{lm} is not one network, so rnnlm cannot hold it. Give a run folder of rnnlm-train."
        )
    stored = as_rnnlm(model, str(lm), binary=int(binary))
    folder = result_folder(out, "export")
    path = folder / MODEL_FILE if file is None else output_path(file, "file")
    if path.exists() and (path.is_dir() or path.stat().st_size) and not is_rnnlm_file(path):
        raise UserError(f"{path} is there already, and is no rnnlm model. Give another file=.")
    output_folder(path.parent, "export", "file")
    write_file(path, stored)
    write_result(folder, {"file": str(path), "binary": binary, "hidden": len(stored.activation)})
    return path
