"""A saved mixture: weights, and where its models are. docs/formats.md gives the layout."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.models.mixture import Mixture
from rnnlm_jax.store.kinds import MIXTURE
from rnnlm_jax.store.manifests import read_manifest, write_manifest


class _StoredComponent(NamedTuple):
    paths: list[Path]  # where to look for it, in this order
    fingerprint: str
    encoding: str


def save_mixture(
    folder: Path,
    staging: Path,
    paths: Sequence[Path],
    models: Sequence[IncrementalModel],
    weights: Sequence[float],
    encoding: str,
) -> None:
    """Write a mixture's manifest into `staging`, with paths relative to its final `folder`.

    `encoding` is that of any ARPA files among the `models`.
    """
    components = [
        {
            **_location(path, folder),
            "weight": weight,
            "fingerprint": model.fingerprint(),
            **({} if encoding == "utf-8" else {"encoding": encoding}),
        }
        for path, model, weight in zip(paths, models, weights, strict=True)
    ]
    write_manifest(staging, MIXTURE, {"components": components})


def relocate_mixture(folder: Path, paths: Sequence[Path]) -> None:
    """Point a saved mixture at copies of its models."""
    stored = read_manifest(folder, MIXTURE)
    for component, path in zip(stored["components"], paths, strict=True):
        component.update(_location(path, folder))
    write_manifest(folder, MIXTURE, stored)


def _location(path: Path, folder: Path) -> dict[str, str]:
    return {"path": str(path.resolve()), "relative_path": os.path.relpath(path.resolve(), folder.resolve())}


def load_mixture(folder: Path, open_model: Callable[[Path, str], IncrementalModel]) -> Mixture:
    stored = read_manifest(folder, MIXTURE)
    with reading(folder / MIXTURE.file):
        components = [component for component in stored["components"] if component["weight"]]
        weights = [float(component["weight"]) for component in components]
        if min(weights) < 0 or not math.isclose(sum(weights), 1, abs_tol=1e-6):
            raise ValueError("its weights do not sum to 1")
        entries = [
            _StoredComponent(
                [(folder / component["relative_path"]).resolve(), Path(component["path"])],
                component["fingerprint"],
                component.get("encoding", "utf-8"),
            )
            for component in components
        ]
    mixture = Mixture([_open_component(folder, entry, open_model) for entry in entries], weights)
    mixture.path = folder.absolute()
    return mixture


def _open_component(
    folder: Path, entry: _StoredComponent, open_model: Callable[[Path, str], IncrementalModel]
) -> IncrementalModel:
    """Try both of a model's paths, since the mixture may have moved with its models or alone."""
    places = list(dict.fromkeys(entry.paths))
    problem = f"has moved or is gone: there is nothing at {' or '.join(map(str, places))}. Put it back"
    for place in filter(Path.exists, places):
        try:
            model = open_model(place, entry.encoding)
        except UserError as error:
            problem = f"cannot be opened. {error} Mend that"
            continue
        if model.fingerprint() != entry.fingerprint and model.feature_name == "NgramLM" and place.is_file():
            from rnnlm_jax.ngram.arpa.reading import read_arpa  # Numba is slow to import.

            # An ARPA file's weight may have been fitted with <UNK> and <unk> as two words.
            with suppress(UserError):
                model = read_arpa(place, entry.encoding, one_unknown=False)
        if model.fingerprint() == entry.fingerprint:
            return model
        problem = f"has changed since its weight was set: {place}. Restore it"
    raise UserError(f"A model of the mixture {folder} {problem}, or run rnnlm-mix again.")
