"""The objective as a function of the weights: an argmax in each sentence, and a sum of statistics."""

import numpy as np

from rnnlm_jax.core.jit import njit


class Surface:
    """The error surface of fixed N-best lists, laid out for fast evaluation.

    `scores` [hypotheses] are those under the starting weights, `columns` [hypotheses, weights] the features
    whose weights are tuned, and `statistics` [hypotheses, statistics] the objective's.
    """

    def __init__(
        self, sentences: np.ndarray, scores: np.ndarray, columns: np.ndarray, statistics: np.ndarray
    ) -> None:
        order = np.argsort(sentences, kind="stable")
        self.sizes = sizes = np.unique(sentences, return_counts=True)[1]
        self._bounds = np.append(0, sizes.cumsum())
        firsts = self._bounds[:-1]
        table = np.column_stack([scores, columns])[order]
        # Only differences within a sentence count, and those survive the rounding to float32.
        table -= np.repeat(table[firsts], sizes, axis=0)
        centred = table - np.repeat(np.add.reduceat(table, firsts) / sizes[:, None], sizes, axis=0)
        covariance = centred.T @ centred / len(table)
        self.spread = float(np.sqrt(covariance[0, 0]))  # the scores' standard deviation within sentences
        spreads = np.sqrt(np.add.reduceat(centred[:, 0] ** 2, firsts) / sizes)
        # A large penalty in a few sentences does not move this one.
        self.median_spread = float(np.median(spreads[spreads > 0])) if spreads.any() else 0.0
        self._covariance = covariance[1:, 1:]
        self._table = np.concatenate(
            [block.T.ravel() for block in np.split(table, firsts[1:])], dtype=np.float32
        )
        self.statistics = statistics[order]
        self._longest = sizes.max()

    def directions(self) -> np.ndarray:
        """Changes of the weights, [directions, weights], that move the scores independently and by 1.

        Features differ in scale and go together, which would leave the search a narrow, slanting valley.
        A weight that can change no ranking stays as it is.
        """
        scales = np.sqrt(np.diag(self._covariance))
        scales = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 1e-9)
        variances, axes = np.linalg.eigh(self._covariance * scales * scales[:, None])
        useful = variances > 1e-7
        return (axes[:, useful] / np.sqrt(variances[useful])).T * scales

    def along(self, directions: np.ndarray) -> np.ndarray:
        """[hypotheses, 1 + directions]: the scores, and how each of these changes of weights moves them."""
        width = 1 + len(self._covariance)
        blocks = np.split(self._table, self._bounds[1:-1] * width)
        table = np.hstack([block.reshape(width, -1) for block in blocks])
        return np.vstack([table[0], directions @ table[1:]]).T

    def sums_after(self, change: np.ndarray) -> np.ndarray:
        """The summed statistics of each sentence's best hypothesis, after this `change` of the weights."""
        sums = np.zeros(self.statistics.shape[1])
        scores = np.empty(self._longest, np.float32)
        _add_best(self._table, self._bounds, self.statistics, np.append(1, change).astype("f4"), scores, sums)
        return sums


# The caller allocates `scores` and `sums`, because allocation is slow for Numba to compile.
@njit(nogil=True)
def _add_best(
    table: np.ndarray,
    bounds: np.ndarray,
    statistics: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add the statistics of each sentence's best hypothesis to `sums`. `scores` is scratch space.

    `table` has a block [weights, hypotheses] for each sentence. Unsigned indices let the loops vectorise.
    """
    for sentence in range(len(bounds) - 1):
        size = np.uint64(bounds[sentence + 1] - bounds[sentence])
        offset = np.uint64(bounds[sentence] * len(weights))
        for index in range(size):
            scores[index] = table[offset + np.uint64(index)]
        for column in range(1, len(weights)):
            offset += size
            weight = weights[column]
            for index in range(size):
                scores[index] += weight * table[offset + np.uint64(index)]
        best, highest = 0, scores[0]
        for index in range(size):
            if scores[index] > highest:
                best, highest = int(np.int64(index)), scores[index]
        for column in range(len(sums)):
            sums[column] += statistics[bounds[sentence] + best, column]
