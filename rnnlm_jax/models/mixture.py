"""Linear interpolation of any models, word by word."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, tee
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary


class Component(NamedTuple):
    """A model, and how the mixture's ids meet it. The arrays' last entries serve the id -1."""

    model: IncrementalModel
    ids: np.ndarray  # the model's id of each word, or of <unk>
    log10_shares: np.ndarray  # what each word gets of that id's probability
    knows: np.ndarray


def _component(model: IncrementalModel, vocabulary: Vocabulary) -> Component:
    ids, unknown = model.vocabulary.encode(vocabulary.words), model.vocabulary.unknown_id
    knows = ids != OOV_ID
    ids[~knows] = unknown
    sharing = ids == unknown
    shares = np.where(sharing, -math.inf if unknown == OOV_ID else -math.log10(sharing.sum()), 0)
    return Component(model, np.append(ids, OOV_ID), np.append(shares, 0), np.append(knows, False))


def interpolate(weights: np.ndarray, log10_probs: np.ndarray) -> np.ndarray:
    """The log10 of the weighted sum over the first axis."""
    largest = log10_probs.max(axis=0)
    with np.errstate(divide="ignore"):
        return largest + np.log10(np.tensordot(weights, 10 ** (log10_probs - largest), 1))


class Mixture(IncrementalModel):
    """It knows every word that a model knows, and a model of weight 0 takes no part.

    A model shares its probability of `<unk>` equally between `<unk>` and the words that it lacks, or gives
    them nothing if it has no `<unk>`. So each stays a distribution, and so does their weighted sum.
    """

    feature_name = "MixLM"

    def __init__(self, models: Sequence[IncrementalModel], weights: Sequence[float]) -> None:
        models = [model for model, weight in zip(models, weights, strict=True) if weight]
        directions = sorted(set(map(direction_of, models)))
        if len(directions) > 1 or directions == ["both"]:
            raise UserError(
                f"Models with model.direction={' and '.join(directions)} cannot be mixed: a mixture's models "
                "must all read forward, or all backward. Give others to rnnlm-tune as lm=[A,B]."
            )
        (self.direction,) = directions
        self.weights = np.array([weight for weight in weights if weight], "<f8")
        words = list(dict.fromkeys(chain.from_iterable(model.vocabulary.words for model in models)))
        self.vocabulary = Vocabulary(words, np.zeros(len(words)))
        self.components = [_component(model, self.vocabulary) for model in models]
        self.normalizer = Normalizer(
            any(model.normalizer.lowercase for model in models),
            "13a" if any(model.normalizer.tokenize == "13a" for model in models) else "none",
        )

    def fingerprint(self) -> str:
        parts = "".join(component.model.fingerprint() for component in self.components)
        return fingerprint_of(self, [self.weights, np.frombuffer(parts.encode(), np.uint8)])

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return (interpolate(self.weights, each) for each in self.log10_probs_of_each(blocks))

    def log10_probs_of_each(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each block, [components, tokens]."""

        def scored(component: Component, own: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            to_score, to_share = tee(own)
            scores = component.model.log10_probs(map(component.ids.take, to_score))
            return map(np.add, scores, map(component.log10_shares.take, to_share))

        return map(
            np.array, zip(*map(scored, self.components, tee(blocks, len(self.components))), strict=True)
        )

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        each = [
            c.model.log10_probs_in_tree(c.ids[words], parents) + c.log10_shares[words]
            for c in self.components
        ]
        return interpolate(self.weights, np.array(each))

    def start(self, batch: int) -> np.ndarray:
        """A row holds each model's state."""
        return as_records(*(component.model.start(batch) for component in self.components))

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        return as_records(*(c.model.extend(part, c.ids[words]) for c, part in self._with_states(state)))

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        each = [
            c.model.log10_probs_after(part, rows, c.ids[words]) + c.log10_shares[words]
            for c, part in self._with_states(state)
        ]
        return interpolate(self.weights, np.array(each))

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, rows = [], []
        for (model, ids, log10_shares, _), before in self._with_states(state):
            after, log10_probs = model.advance(before, ids[words])
            states.append(after)
            rows.append(log10_probs[:, ids[:-1]] + log10_shares[:-1])
        return as_records(*states), interpolate(self.weights, np.array(rows))

    def _with_states(self, state: np.ndarray) -> Iterator[tuple[Component, np.ndarray]]:
        return zip(self.components, fields_of(state), strict=True)
