"""`-compress`: a copy of a model whose direct connections take only a few distinct values."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rnnlm_jax.compat.flags import Flags
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, read_file, write_file
from rnnlm_jax.store.named_files import output_file


def write_compressed(flags: Flags, path: Path) -> None:
    target = output_file(flags.write_compressed, "-write-compressed", "rnnlm model", is_rnnlm_file, [path])
    model = read_file(path)
    write_file(target, replace(model, direct=quantised(model.direct, 2**flags.compress, flags.kmean)))


def quantised(weights: np.ndarray, levels: int, rounds: int) -> np.ndarray:
    """Quantise by `rounds` of k-means, from evenly spaced `levels`. A weight of 0 is unused, and stays 0."""
    used = weights != 0
    values = weights[used]
    result = weights.copy()
    centres = np.linspace(values.min(initial=0), values.max(initial=0), 2 * levels - 1)[1::2]
    for _ in range(rounds + 1):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        result[used] = centres[nearest]
        sizes = np.bincount(nearest, minlength=len(centres))
        centres = np.where(sizes, np.bincount(nearest, values, len(centres)) / np.maximum(sizes, 1), centres)
    return result
