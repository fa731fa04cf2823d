"""Opening a model of any kind by its path."""

from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import MIXTURE_FILE, MODEL_FILES, NGRAM_FILE, RUN_FILE, PathLike, user_path
from rnnlm_jax.language_model import LanguageModel, SavedModel
from rnnlm_jax.lm.mixture_folder import load_mixture
from rnnlm_jax.neural.rnnlm_file import is_rnnlm_file


def load(path: PathLike, *, devices: int | None = None, encoding: str = "utf-8") -> LanguageModel:
    """Open a run's best network, an n-gram model, an ARPA file, a mixture or an rnnlm model.

    This runs no code from it. A network is split over `devices` devices: by default one, or all if it is
    too large for one. `encoding` is that of an ARPA file.
    """
    return open_model(user_path(path), devices, encoding=encoding)


def open_model(
    path: Path, devices: int | None = None, within: tuple[Path, ...] = (), encoding: str = "utf-8"
) -> SavedModel:
    """`within` lists the mixtures that the model is to be part of."""
    if path.resolve() in within:
        raise UserError(f"The mixture {path} would be one of its own models. Give it another out=.")
    if path.name in MODEL_FILES and path.is_file():
        return open_model(path.parent, devices, within)
    # JAX and Numba take seconds to import.
    if (path / RUN_FILE).is_file():
        from rnnlm_jax.neural.run_folder import load_run

        return load_run(path, devices)
    if (path / NGRAM_FILE).is_file():
        from rnnlm_jax.ngram.storage import load_ngram

        return load_ngram(path)
    if (path / MIXTURE_FILE).is_file():
        return load_mixture(path, lambda part, own: open_model(part, devices, (*within, path.resolve()), own))
    if not path.exists():
        raise UserError(f"The model {path.absolute()} does not exist. Check the path.")
    if is_rnnlm_file(path):
        from rnnlm_jax.neural.rnnlm_models import RnnlmModel

        return RnnlmModel(path, devices)
    if not path.is_dir():
        from rnnlm_jax.ngram.arpa_reading import read_arpa

        return read_arpa(path, encoding)
    nearby = [*sorted(path.glob("*/"), reverse=True), *path.absolute().parents]
    found = (folder for folder in nearby if any((folder / name).is_file() for name in MODEL_FILES))
    example = next((f", such as {folder}" for folder in found), "")
    raise UserError(
        f"{path} is no model: it holds none of {', '.join(MODEL_FILES)}. Give an ARPA file, an rnnlm "
        f"model, or a folder that rnnlm-train, rnnlm-ngram or rnnlm-mix wrote{example}."
    )
