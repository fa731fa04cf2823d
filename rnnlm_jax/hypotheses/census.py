"""Checking weights against the features that lists have."""

from collections.abc import Callable

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureWeights, listed


class FeatureCensus:
    """Records the features of the hypotheses as they are read, and how many values each has."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}
        self._sparse: set[str] = set()

    def count(self, lists: NBest) -> None:
        self._sparse |= {name for name, feature in lists.features.items() if feature.rows is not None}
        self._sparse |= self.widths.keys() ^ lists.features.keys() if self.widths else set()
        self.widths |= lists.widths

    def check_widths(self, weights: FeatureWeights) -> None:
        for name, values in weights.features.items():
            if self.widths.get(name, len(values)) != len(values):
                raise UserError(
                    f"weights= has {len(values)} value(s) for {name}, and the hypotheses have "
                    f"{self.widths[name]}. Give the weights of this system."
                )

    def check(self, weights: FeatureWeights, on_misfit: Callable[[str], None]) -> None:
        """After the last `count`: refuse weights without features, and tell `on_misfit` of the reverse."""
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
            if not (may_be_absent and (self._sparse or all("_" in name for name in absent))):
                raise UserError(
                    f"{problem} Give this system's weights, and the lm= that they were tuned with."
                )
            warn(f"{problem} Taking them for sparse features.")
        unweighted = [name for name in self.widths if name not in weights.features and name != LENGTH]
        if weights.of_decoder and unweighted:
            # A decoder lists no weight for a sparse feature that it has not tuned.
            are_sparse = all(name in self._sparse or "_" in name for name in unweighted)
            (warn if are_sparse else on_misfit)(
                f"weights= has none for {len(unweighted):,} feature(s), which would get 0: "
                f"{listed(unweighted)}."
            )
