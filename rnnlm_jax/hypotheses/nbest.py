"""The N-best lists of many sentences, as arrays."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from rnnlm_jax.hypotheses.formats.entries import Entry, in_moses_format
from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.text.sentences import Sentences


class FeatureValues(NamedTuple):
    """A sparse feature has values only for some `rows` of the lists, and is 0 elsewhere."""

    values: np.ndarray  # [hypotheses or rows, the feature's width]
    rows: np.ndarray | None = None

    def dense(self, hypotheses: int) -> np.ndarray:
        if self.rows is None:
            return self.values
        values = np.zeros((hypotheses, self.values.shape[1]))
        values[self.rows] = self.values
        return values


@dataclass(frozen=True, eq=False)
class NBest:
    """Hypotheses in any order, each with its sentence, its features and the decoder's total score."""

    sentences: np.ndarray  # [hypotheses]: the id of the sentence that each translates
    hypotheses: list[str] | Sentences
    features: dict[str, FeatureValues]
    totals: np.ndarray  # [hypotheses]
    entries: Sequence[Entry] | None = None  # the lines that they were read from
    added: tuple[str, ...] = ()  # the features that those lines lack
    tuples: Sentences | None = None  # each hypothesis as the tuple translator's units

    @staticmethod
    def of_entries(entries: Sequence[Entry]) -> "NBest":
        rows_by_layout = defaultdict(list)
        for row, entry in enumerate(entries):
            rows_by_layout[tuple(entry.features)].append(row)
        blocks = defaultdict(list)
        for names, rows in rows_by_layout.items():
            values = chain.from_iterable(chain.from_iterable(entries[row].features.values() for row in rows))
            matrix = np.fromiter(values, float).reshape(len(rows), -1)
            end = 0
            for name in names:
                first = end
                end += len(entries[rows[0]].features[name])
                blocks[name].append((matrix[:, first:end], np.array(rows)))
        return NBest(
            np.array([entry.sentence for entry in entries], np.int64),
            [entry.text for entry in entries],
            {name: _joined(feature_blocks, len(entries)) for name, feature_blocks in blocks.items()},
            np.array([entry.total for entry in entries]),
            entries,
        )

    @staticmethod
    def of_matrix(
        sentences: np.ndarray,
        hypotheses: Sentences,
        names: list[str],
        matrix: np.ndarray,
        tuples: Sentences | None = None,
    ) -> "NBest":
        """Lists whose totals are 0. `names` has the feature of each column of `matrix`, and may repeat."""
        features = {name: FeatureValues(matrix[:, np.equal(names, name)]) for name in dict.fromkeys(names)}
        return NBest(sentences, hypotheses, features, np.zeros(len(sentences)), tuples=tuples)

    def __len__(self) -> int:
        return len(self.sentences)

    @property
    def widths(self) -> dict[str, int]:
        return {name: feature.values.shape[1] for name, feature in self.features.items()}

    def column_names(self, names: Iterable[str] | None = None) -> list[str]:
        """The feature that each column of `matrix(names)` belongs to."""
        widths = self.widths
        return [name for name in (widths if names is None else names) for _ in range(widths[name])]

    def matrix(self, names: Iterable[str] | None = None) -> np.ndarray:
        """[hypotheses, columns]: the values of the features `names`, by default of all."""
        columns = [
            self.features[name].dense(len(self)) for name in (self.features if names is None else names)
        ]
        return np.hstack(columns) if columns else np.zeros((len(self), 0))

    def with_feature(self, name: str, values: np.ndarray) -> "NBest":
        """These lists with one more feature, whose `values` are [hypotheses]."""
        features = self.features | {name: FeatureValues(values[:, None])}
        return replace(self, features=features, added=(*self.added, name))

    def without_feature(self, name: str) -> "NBest":
        features = {other: feature for other, feature in self.features.items() if other != name}
        return replace(self, features=features, entries=None)

    def in_float32(self) -> "NBest":
        features = {
            name: feature._replace(values=feature.values.astype(np.float32))
            for name, feature in self.features.items()
        }
        return replace(self, features=features)

    def scores(self, weights: FeatureWeights) -> np.ndarray:
        """[hypotheses]: the weighted sum of the decoder's total and the features."""
        scores = weights.total * self.totals
        for name, (values, rows) in self.features.items():
            # Not a matmul, whose rounding may differ from row to row and so break ties.
            for weight, column in zip(weights.features.get(name, ()), values.T, strict=False):
                scores[slice(None) if rows is None else rows] += np.float64(weight) * column
        return scores

    def best_rows(self, weights: FeatureWeights) -> np.ndarray:
        return best_of_each(self.sentences, self.scores(weights))

    def texts(self, rows: np.ndarray) -> list[str]:
        if isinstance(self.hypotheses, Sentences):
            return list(self.hypotheses.select(rows))
        return [self.hypotheses[row] for row in rows.tolist()]

    def best(self, weights: FeatureWeights) -> list[str]:
        """Each sentence's best translation, by rising id."""
        return self.texts(self.best_rows(weights))

    def numbers_of(self, rows: np.ndarray) -> "NBest":
        """Those rows' sentences, features and totals, which is all that tuning needs."""
        features = {name: FeatureValues(self.matrix([name])[rows]) for name in self.features}
        return NBest(self.sentences[rows], [], features, self.totals[rows])

    def followed_by(self, other: "NBest") -> "NBest":
        """The sentence ids, features and totals of both lists, without their texts."""
        blocks = defaultdict(list)
        for first, lists in ((0, self), (len(self), other)):
            for name, (values, rows) in lists.features.items():
                blocks[name].append((values, first + (np.arange(len(lists)) if rows is None else rows)))
        features = {
            name: _joined(feature_blocks, len(self) + len(other)) for name, feature_blocks in blocks.items()
        }
        return NBest(
            np.append(self.sentences, other.sentences), [], features, np.append(self.totals, other.totals)
        )

    def joined(self, other: "NBest") -> "NBest":
        """The hypotheses of both, which the translator made, without their tuples."""
        assert isinstance(self.hypotheses, Sentences) and isinstance(other.hypotheses, Sentences)
        return replace(
            self.followed_by(other), hypotheses=Sentences.joined([self.hypotheses, other.hypotheses])
        )

    def distinct(self, weights: FeatureWeights) -> "NBest":
        """With only the best of each sentence's equal strings, and without their tuples."""
        numbers: dict[tuple[int, str], int] = {}
        strings = zip(self.sentences.tolist(), self.hypotheses, strict=True)
        groups = np.array([numbers.setdefault(string, len(numbers)) for string in strings])
        rows = np.sort(best_of_each(groups, self.scores(weights)))
        return replace(self.numbers_of(rows), hypotheses=self.texts(rows))

    def lines_as_read(self, totals: np.ndarray | None = None) -> Iterator[str]:
        """Each line in its toolkit's own style, with the added features to four decimals."""
        assert self.entries is not None
        added = []
        for name in self.added:
            distinct, inverse = np.unique(self.features[name].values[:, 0], return_inverse=True)
            written = [(name, f"{value:.4f}".rstrip("0").rstrip(".")) for value in distinct.tolist()]
            added.append(map(written.__getitem__, inverse.tolist()))
        new_totals = [None] * len(self) if totals is None else totals.tolist()
        return map(Entry.line, self.entries, zip(*added, strict=True) if added else repeat(()), new_totals)

    def ranked_lines(self, weights: FeatureWeights, first_id: int = 0) -> Iterator[str]:
        """The lines of an N-best list in Moses's format, with each sentence's best hypothesis first."""
        scores, names, matrix = self.scores(weights), self.column_names(), self.matrix()
        order = np.lexsort((-scores, self.sentences))
        for row, text in zip(order.tolist(), self.texts(order), strict=True):
            features = gathered(zip(names, matrix[row].astype(float).round(5).tolist(), strict=True))
            yield in_moses_format(first_id + self.sentences[row], text, features, scores[row], "none").line()


def best_of_each(sentences: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The index of each sentence's best hypothesis, by rising id. The first listed wins a tie."""
    order = np.lexsort((-scores, sentences))
    return order[np.diff(sentences[order], prepend=-1) > 0]


def _joined(blocks: list[tuple[np.ndarray, np.ndarray]], hypotheses: int) -> FeatureValues:
    """One feature from blocks of (values, rows). It is sparse unless they cover all the hypotheses."""
    values, rows = map(np.concatenate, zip(*blocks, strict=True))
    if len(rows) == hypotheses:
        return FeatureValues(values[np.argsort(rows, kind="stable")])
    return FeatureValues(values, rows)
