"""Linear interpolation of any models, word by word."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, tee
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.lm.incremental import IncrementalModel, as_records, fields_of
from rnnlm_jax.lm.protocols import direction_of
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary


class Component(NamedTuple):
    """A model of a mixture. The arrays are indexed by the mixture's word ids; the last entry serves -1."""

    model: IncrementalModel
    ids: np.ndarray  # the model's id of each word, or of <unk>
    log10_shares: np.ndarray  # what each word gets of that id's probability
    knows: np.ndarray  # whether the word is in the model's vocabulary


def _component(model: IncrementalModel, vocabulary: Vocabulary) -> Component:
    ids = model.vocabulary.encode(vocabulary.words)
    unknown = model.vocabulary.unknown_id
    knows = ids != OOV_ID
    ids[~knows] = unknown
    sharing = ids == unknown
    shares = np.where(sharing, -math.inf if unknown == OOV_ID else -math.log10(sharing.sum()), 0)
    return Component(model, np.append(ids, OOV_ID), np.append(shares, 0), np.append(knows, False))


def _shared_normalizer(normalizers: Sequence[Normalizer]) -> Normalizer:
    """All that any of them does. A model that does less may have been trained on prepared text."""
    if len({normalizer.subwords for normalizer in normalizers}) > 1:
        raise UserError(
            "These models cut words differently, so they cannot be mixed token by token. Build one with "
            "data.subwords= set to the other's folder, or give both to rnnlm-tune as lm=[A,B]."
        )
    fullest = max(normalizers, key=lambda one: (one.tokenize != "none", one.truecaser is not None))
    lowercase = any(normalizer.lowercase for normalizer in normalizers)
    canonical = all(normalizer.canonical for normalizer in normalizers)
    truecaser = None if lowercase else fullest.truecaser
    return replace(fullest, lowercase=lowercase, truecaser=truecaser, canonical=canonical, keeps_marks=False)


def interpolate(weights: np.ndarray, log10_probs: np.ndarray) -> np.ndarray:
    """The log10 of the weighted sum over the first axis."""
    largest = log10_probs.max(axis=0)
    with np.errstate(divide="ignore"):
        return largest + np.log10(np.tensordot(weights, 10 ** (log10_probs - largest), 1))


class Mixture(IncrementalModel):
    """A weighted sum of models, over the union of their vocabularies. A model of weight 0 is left out.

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
        self.normalizer = _shared_normalizer([model.normalizer for model in models])
        self.defect = next(filter(None, (model.defect for model in models)), None)
        if lacking := [str(model.path) for model in models if not model.knows_end]:
            self.defect = (
                f"{lacking[0]} has no </s>, so a mixture with it does not sum to 1. Build it from text with "
                "sentence marks."
            )

    def fingerprint(self) -> str:
        fingerprints = "".join(component.model.fingerprint() for component in self.components)
        return fingerprint_of(self, [self.weights, np.frombuffer(fingerprints.encode(), np.uint8)])

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return (interpolate(self.weights, scores) for scores in self.log10_probs_of_each(blocks))

    def log10_probs_of_each(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each block of ids, every component's log10 probabilities [components, tokens]."""

        def scored(component: Component, id_blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
            to_score, to_share = tee(id_blocks)
            scores = component.model.log10_probs(map(component.ids.take, to_score))
            return map(np.add, scores, map(component.log10_shares.take, to_share))

        return map(
            np.array, zip(*map(scored, self.components, tee(blocks, len(self.components))), strict=True)
        )

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        scores = [
            component.model.log10_probs_in_tree(component.ids[words], parents) + component.log10_shares[words]
            for component in self.components
        ]
        return interpolate(self.weights, np.array(scores))

    def start(self, batch: int) -> np.ndarray:
        """Each row of the state is a record, with a field for each component's state."""
        return as_records(*(component.model.start(batch) for component in self.components))

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        states = [
            component.model.extend(substate, component.ids[words])
            for component, substate in self._with_states(state)
        ]
        return as_records(*states)

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        scores = [
            component.model.log10_probs_after(substate, rows, component.ids[words])
            + component.log10_shares[words]
            for component, substate in self._with_states(state)
        ]
        return interpolate(self.weights, np.array(scores))

    def advance(self, state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        states, scores = [], []
        for component, substate in self._with_states(state):
            advanced, log10_probs = component.model.advance(substate, component.ids[words])
            states.append(advanced)
            scores.append(log10_probs[:, component.ids[:-1]] + component.log10_shares[:-1])
        return as_records(*states), interpolate(self.weights, np.array(scores))

    def _with_states(self, state: np.ndarray) -> Iterator[tuple[Component, np.ndarray]]:
        return zip(self.components, fields_of(state), strict=True)


def models_within(model: IncrementalModel) -> Iterator[IncrementalModel]:
    """The model, and all that it mixes, at any depth."""
    yield model
    if isinstance(model, Mixture):
        for component in model.components:
            yield from models_within(component.model)
