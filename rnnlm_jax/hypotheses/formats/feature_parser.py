"""Parsing a list's feature fields quickly, since nearly all have the labels of the one before."""

import math
from itertools import accumulate, compress, pairwise

from rnnlm_jax.hypotheses.formats.entries import Features, parse_features


class FeatureParser:
    """Gives what `parse_features` does, but reads a field in one pass if its labels lie as in the first."""

    def __init__(self) -> None:
        self._style: str | None = None
        self._labels: list[str] = []
        self._is_label: list[bool] = []  # for each token
        self._is_value: list[bool] = []
        self._slices: list[tuple[str, slice]] = []  # each feature's share of the values

    def parse(self, field: str) -> tuple[Features, str | None]:
        tokens = field.split()
        if len(tokens) == len(self._is_label) and list(compress(tokens, self._is_label)) == self._labels:
            try:
                values = list(map(float, compress(tokens, self._is_value)))
            except ValueError:
                # Another label, or a mistake for `parse_features` to explain.
                return parse_features(field)
            if math.isfinite(sum(values)):
                return {name: values[span] for name, span in self._slices}, self._style
        features, style = parse_features(field)
        if not self._slices:
            self._learn_layout(tokens, features, style)
        return features, style

    def _learn_layout(self, tokens: list[str], features: Features, style: str | None) -> None:
        is_label = [token[-1] in "=:" for token in tokens]
        labels = list(compress(tokens, is_label))
        # Each feature's values must lie together, and apart from its label.
        if not tokens or len(features) != len(labels) + (not is_label[0]):
            return
        if any("=" in token for token in set(tokens).difference(labels)):
            return
        bounds = pairwise(accumulate(map(len, features.values()), initial=0))
        self._slices = [(name, slice(*ends)) for name, ends in zip(features, bounds, strict=True)]
        self._style, self._labels = style, labels
        self._is_label, self._is_value = is_label, [not flag for flag in is_label]
