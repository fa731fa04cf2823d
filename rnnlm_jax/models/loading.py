"""Opening a model of any kind by its path."""

import os
from pathlib import Path
from typing import Any, cast

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.protocols import ModelSource, PairScorer
from rnnlm_jax.lm.user_models import UserModel
from rnnlm_jax.models.mixture_folder import load_mixture
from rnnlm_jax.models.pretrained import Pretrained, local_folder, names_pretrained, open_pretrained
from rnnlm_jax.models.safetensors_file import is_safetensors, read_safetensors
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file
from rnnlm_jax.ngram.kenlm_binary import KenlmModel, is_kenlm_binary
from rnnlm_jax.store.kinds import MIXTURE, MODELS, NGRAM, RNNLM_FILE, RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.training.selection import model_in

_MANIFESTS = [kind.file for kind in MODELS]


def load(path: PathLike, *, devices: int | None = None, encoding: str = "utf-8") -> IncrementalModel:
    """Open a model of any kind. No code is run from its files.

    Args:
        path: A run folder, whose best network is taken; an n-gram model's or a mixture's folder; an ARPA
            file, a KenLM binary or an rnnlm model; a safetensors file from `export`; or a sweep's folder,
            whose best run on the validation text is taken.
            `hf:NAME` or `hf:FOLDER` is a causal or encoder-decoder model of Hugging Face `transformers`.
        devices: How many devices to split a network over. By default one, or all if it is too large for one.
        encoding: The encoding of an ARPA or rnnlm file.

    Returns:
        A `LanguageModel`; or for `hf:`, a `SentenceScorer` that `evaluate` and `score` take too. A model that
        reads the source is a `PairScorer`, which `evaluate` takes.

    Example:
        >>> model = rnnlm_jax.load("my-run")
        >>> len(model.vocabulary), "room" in model.vocabulary
        (12, True)
    """
    if names_pretrained(path):
        return cast(IncrementalModel, open_pretrained(path))
    return cast(IncrementalModel, open_scorer(user_path(path), devices, encoding=encoding))


def opened(model: Any) -> Any:
    """For scoring or sampling, each of which needs only part of a `LanguageModel`."""
    if isinstance(model, PairScorer) and not hasattr(model, "score_lines"):
        raise UserError(f"{name_of(model)} gives no score for each token. Use it in rescore or tune.")
    return model if hasattr(model, "normalizer") or isinstance(model, Pretrained) else load(model)


def needs_source_error(lm: object) -> UserError:
    return UserError(
        f"{name_of(lm)} scores only pairs of a source and its translation. Use it with source=, in "
        f"rnnlm-eval, "
        "rnnlm-rescore or rnnlm-tune."
    )


def holds_model(path: Path) -> bool:
    """Whether `path` is a folder or a model's file, rather than plain text."""
    from rnnlm_jax.ngram.arpa.parsing import is_arpa_file  # Numba is slow to import.

    kinds = (is_safetensors, is_kenlm_binary, is_rnnlm_file, is_arpa_file)
    return path.is_dir() or (path.is_file() and any(is_of_kind(path) for is_of_kind in kinds))


def as_model(lm: ModelSource, encoding: str = "utf-8", within: tuple[Path, ...] = ()) -> IncrementalModel:
    """Open a path, or wrap a user's `LanguageModel`. `encoding` and `within` are as for `open_model`."""
    if isinstance(lm, PairScorer):
        raise needs_source_error(lm)
    if names_pretrained(lm) or isinstance(lm, Pretrained):
        raise UserError(
            f"{name_of(lm)} scores only whole sentences. Use it with rnnlm-eval, or with rnnlm-tune, "
            "where lm=[A,B] combines it with other models."
        )
    if isinstance(lm, (str, os.PathLike)):
        return open_model(user_path(lm), within=within, encoding=encoding)
    if isinstance(lm, IncrementalModel):
        if lm.path is not None and lm.path.resolve() in within:
            raise UserError(f"The mixture {lm.path} would be one of its own models. Give it another out=.")
        return lm
    needed = ("vocabulary", "normalizer", "log10_probs", "start", "advance", "select")
    if lacking := [name for name in needed if not hasattr(lm, name)]:
        raise UserError(
            f"{type(lm).__name__} is no path, and as a LanguageModel it lacks {', '.join(lacking)}."
        )
    return UserModel(lm)


def path_of(lm: object) -> Path | None:
    """Where a model, given as a path or an object, is saved. None if it exists only in memory.

    For a sweep this is its best run, so that what records the path keeps its model when the sweep grows.
    """
    if names_pretrained(lm):
        return local_folder(lm)
    if isinstance(lm, (str, os.PathLike)):
        return model_in(user_path(lm))
    return lm.path if isinstance(lm, IncrementalModel | PairModel | Pretrained) else None


def name_of(lm: object) -> str:
    """What messages call a model: its path, or else its name or class."""
    if names_pretrained(lm) or isinstance(lm, Pretrained):
        return str(getattr(lm, "source", lm))
    name = getattr(lm, "name", type(lm).__name__)
    return str(path_of(lm) or name)


def open_model(
    path: Path, devices: int | None = None, within: tuple[Path, ...] = (), encoding: str = "utf-8"
) -> IncrementalModel:
    """As `open_scorer`, for a language model."""
    if isinstance(model := open_scorer(path, devices, within, encoding), PairModel):
        raise needs_source_error(model)
    return model


def open_scorer(
    path: Path, devices: int | None = None, within: tuple[Path, ...] = (), encoding: str = "utf-8"
) -> IncrementalModel | PairModel:
    """As `load`. `within` has the folders of the mixtures that contain this model, to refuse a cycle."""
    path = model_in(path, announce=True)
    if path.resolve() in within:
        raise UserError(f"The mixture {path} would be one of its own models. Give it another out=.")
    if path.name in _MANIFESTS and path.is_file():
        return open_scorer(path.parent, devices, within)
    # JAX and Numba take seconds to import.
    if holds(path, RUN):
        from rnnlm_jax.neural.storage.run_folder import load_run

        return load_run(path, devices)
    if holds(path, NGRAM):
        from rnnlm_jax.ngram.storage import load_ngram

        return load_ngram(path)
    if holds(path, MIXTURE):
        enclosing = (*within, path.resolve())
        return load_mixture(
            path, lambda component, encoding: open_model(component, devices, enclosing, encoding)
        )
    if not path.exists():
        raise UserError(f"The model {path.absolute()} does not exist. Check the path.")
    if (path / "config.json").is_file():
        raise UserError(f"{path} looks like a model of transformers. Write hf:{path}")
    if (path / RNNLM_FILE).is_file():
        path /= RNNLM_FILE
    if is_safetensors(path):
        return read_safetensors(path, devices)
    if is_kenlm_binary(path):
        return KenlmModel(path)
    if path.suffix.lower() == ".onnx":
        raise UserError(f"{path} is for other programs. Give its run folder, or export that as safetensors.")
    if is_rnnlm_file(path):
        from rnnlm_jax.neural.storage.rnnlm_conversion import RnnlmModel

        return RnnlmModel(path, devices, encoding)
    if not path.is_dir():
        from rnnlm_jax.ngram.arpa.reading import read_arpa

        return read_arpa(path, encoding)
    nearby = [*sorted(path.glob("*/"), reverse=True), *path.absolute().parents]
    model_folders = (folder for folder in nearby if any((folder / name).is_file() for name in _MANIFESTS))
    example = next((f", such as {folder}" for folder in model_folders), "")
    raise UserError(
        f"{path} is no model: it holds none of {', '.join(_MANIFESTS)}. Give an ARPA file, an rnnlm "
        f"model, or a folder that rnnlm-train, rnnlm-ngram or rnnlm-mix wrote{example}."
    )
