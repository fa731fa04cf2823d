"""Checking weights against the features that lists have."""

import logging

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureWeights, listed

log = logging.getLogger(__name__)


class FeatureCensus:
    """Records the features of the hypotheses as they are read, and how many values each has."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}
        self._is_sparse = False

    def count(self, lists: NBest) -> None:
        self._is_sparse |= any(feature.rows is not None for feature in lists.features.values())
        self._is_sparse |= bool(self.widths) and self.widths.keys() != lists.features.keys()
        self.widths |= lists.widths

    def check_widths(self, weights: FeatureWeights) -> None:
        for name, values in weights.features.items():
            if self.widths.get(name, len(values)) != len(values):
                raise UserError(
                    f"weights= has {len(values)} value(s) for {name}, and the hypotheses have "
                    f"{self.widths[name]}. Give the weights of this system."
                )

    def check(self, weights: FeatureWeights) -> None:
        """Refuse or warn of weights without features, and the reverse. Call it after the last `count`."""
        self.check_widths(weights)
        # Moses weighs its unknown-word penalty without listing it.
        absent = [
            name
            for name in weights.features
            if name not in self.widths and not name.startswith("UnknownWordPenalty")
        ]
        shares_features = not weights.features.keys().isdisjoint(self.widths)
        if shares_features:
            absent = [name for name in absent if name not in weights.unlisted]
        may_be_absent = shares_features and not any(map(weights.is_added, absent))
        if absent:
            problem = (
                f"weights= names {len(absent):,} feature(s) that no hypothesis has: {listed(absent)}. "
                f"They have {len(self.widths):,}: {listed(self.widths) or 'none'}."
            )
            if not (may_be_absent and (self._is_sparse or all("_" in name for name in absent))):
                raise UserError(
                    f"{problem} Give this system's weights, and the lm= that they were tuned with."
                )
            log.warning(f"{problem} Taking them for sparse features.")
        unweighted = [name for name in self.widths if name not in weights.features and name != LENGTH]
        if weights.of_decoder and unweighted:
            log.warning(
                f"weights= has none for {len(unweighted):,} feature(s), which get 0: {listed(unweighted)}."
            )
