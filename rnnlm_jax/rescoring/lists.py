"""N-best lists as arrays, for the many hypotheses of an experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading, replacing
from rnnlm_jax.language_model import SavedModel
from rnnlm_jax.rescoring.hypothesis import Hypothesis, in_moses_format
from rnnlm_jax.rescoring.lines import gathered
from rnnlm_jax.rescoring.ranking import best_of_each
from rnnlm_jax.rescoring.weights import FeatureCensus, Weights, column_weights
from rnnlm_jax.search.prefixes import known_ids, sentence_log10_probs
from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.sentences import Sentences

# What the totals hold besides the listed features.
UNLISTED = "Unlisted0"
_MAX_COLUMNS = 100
_BLOCK_HYPOTHESES = 200_000


@dataclass(frozen=True, eq=False)
class Lists:
    hypotheses: Sentences
    sentences: np.ndarray  # [hypotheses], counting from 0
    names: list[str]  # of each column; a feature with several values has as many columns
    features: np.ndarray  # [hypotheses, columns]
    tuples: Sentences | None = None  # each hypothesis's, from the tuple translator

    def scores(self, weights: Weights) -> np.ndarray:
        return self.features @ np.array(column_weights(weights, self.names))

    def best(self, weights: Weights) -> Sentences:
        return self.hypotheses.select(best_of_each(self.sentences, self.scores(weights)))

    def log10_probs(self, model: SavedModel, of_tuples: bool = False) -> np.ndarray:
        """Each hypothesis's, as `rescore` gives them, so that weights serve there too."""
        text = self.tuples if of_tuples else self.hypotheses
        assert text is not None
        ids = known_ids(model, text.types)
        blocks = (
            text.select(slice(first, first + _BLOCK_HYPOTHESES))
            for first in range(0, len(self.sentences), _BLOCK_HYPOTHESES)
        )
        found = [sentence_log10_probs(model, ids[block.with_ends()], block.lengths + 1) for block in blocks]
        return np.concatenate(found)

    def with_features(self, without: str, added: dict[str, np.ndarray]) -> "Lists":
        kept = [index for index, name in enumerate(self.names) if name != without]
        features = np.column_stack([self.features[:, kept], *added.values()]).astype(np.float32)
        return replace(self, names=[*(self.names[index] for index in kept), *added], features=features)

    def lines(self, weights: Weights, first_id: int = 0) -> Iterator[str]:
        """In Moses's format, each sentence's from the best down."""
        scores = self.scores(weights)
        order = np.lexsort((-scores, self.sentences))
        for index, text in zip(order.tolist(), self.hypotheses.select(order).texts(), strict=True):
            features = gathered(
                zip(self.names, self.features[index].astype(float).round(5).tolist(), strict=True)
            )
            yield in_moses_format(
                first_id + self.sentences[index], text, features, scores[index], "none"
            ).line()

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            "sentences": self.sentences,
            "names": packed(self.names),
            "features": self.features,
        }
        for prefix, text in (("", self.hypotheses), ("tuple_", self.tuples)):
            if text is not None:
                arrays |= {
                    f"{prefix}types": packed(text.types),
                    f"{prefix}ids": text.ids,
                    f"{prefix}bounds": text.bounds,
                }
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)

    @staticmethod
    def load(path: Path) -> "Lists":
        with reading(path), np.load(path) as stored:

            def text(prefix: str) -> Sentences:
                return Sentences(
                    unpacked(stored[f"{prefix}types"]), stored[f"{prefix}ids"], stored[f"{prefix}bounds"]
                )

            tuples = text("tuple_") if "tuple_ids" in stored else None
            return Lists(text(""), stored["sentences"], unpacked(stored["names"]), stored["features"], tuples)


def packed(words: Sequence[str]) -> np.ndarray:
    """An array of strings would give each the longest one's room."""
    return np.frombuffer("\n".join(words).encode(), np.uint8)


def unpacked(array: np.ndarray) -> list[str]:
    return array.tobytes().decode().split("\n")


def lists_of(hypotheses: Sequence[Hypothesis], normalizer: Normalizer, origin: str) -> Lists:
    """Another decoder's. The last column, `UNLISTED`, has the totals until `explained` takes the rest off."""
    census = FeatureCensus()
    census.count(hypotheses)
    widths = dict(sorted(census.widths.items()))
    if sum(widths.values()) > _MAX_COLUMNS:
        raise UserError(
            f"{origin} has over {_MAX_COLUMNS} features, too many to tune. Leave out the sparse ones."
        )
    columns = [[h.features.get(name, [0.0] * width) for h in hypotheses] for name, width in widths.items()]
    sentences = np.array([hypothesis.sentence for hypothesis in hypotheses])
    return Lists(
        Sentences.of(normalizer.sentences((hypothesis.text for hypothesis in hypotheses), origin)),
        sentences - sentences.min(),
        [*(name for name, width in widths.items() for _ in range(width)), UNLISTED],
        np.column_stack([*columns, [hypothesis.total for hypothesis in hypotheses]]),
    )


def decoders_weights(lists: Lists) -> Weights:
    """Those that best explain how the totals of `lists_of` differ within each sentence."""
    differences = (
        lists.features - lists.features[best_of_each(lists.sentences, lists.features[:, -1])][lists.sentences]
    )
    # A penalty that is not listed moves a few totals far. They must not sway the fit.
    trust = np.ones((len(differences), 1))
    for _ in range(10):
        weights = np.linalg.lstsq(trust * differences[:, :-1], trust[:, 0] * differences[:, -1])[0]
        trust = (np.abs(differences @ np.append(weights, -1))[:, None] + 1e-3) ** -0.5
    return Weights(0.0, gathered(zip(lists.names, [*weights.tolist(), 1.0], strict=True)))


def explained(lists: Lists, weights: Weights) -> Lists:
    """From `lists_of`, such that these `decoders_weights` give the totals exactly."""
    features = lists.features.copy()
    features[:, -1] -= lists.scores(weights) - features[:, -1]
    return replace(lists, features=features)
