"""Drawing millions of words from a model, in many streams at once."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_jax.lm.incremental import IncrementalModel, fields_of
from rnnlm_jax.lm.user_models import UserModel
from rnnlm_jax.text.vocabulary import END_ID

if TYPE_CHECKING:
    from rnnlm_jax.neural.model import NeuralModel

log = logging.getLogger(__name__)

# From each stream's state and last word to its new state and next word.
Step = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]

_STREAMS = 2048
_MAX_LOGITS = 1 << 24
_LEAST_STEPS = 50
# After its share of the words, a stream may take this many to end its sentence.
_CLOSING_STEPS = 200
_SECONDS_BETWEEN_REPORTS = 30


def draw_text(model: IncrementalModel, tokens: int, generator: np.random.Generator) -> np.ndarray:
    """The ids of whole sentences, each with its `</s>`, in the order that the model reads: `tokens` or more.

    A network that carries its state from sentence to sentence does so here too.
    """
    from rnnlm_jax.neural.model import NeuralModel  # JAX takes seconds to import.

    width = len(model.vocabulary)
    if isinstance(model, NeuralModel) and not model.network.maxent:
        step = _step_by_class(model, generator)
        width = int(np.diff(model.network.classes.bounds).max())
    else:
        step = _step_over_vocabulary(model, generator)
    streams = max(min(_STREAMS, _MAX_LOGITS // width, tokens // _LEAST_STEPS), 1)
    steps = -(-tokens // streams)
    drawn = np.full((steps + _CLOSING_STEPS, streams), END_ID, np.int32)
    lengths = np.full(streams, len(drawn))
    state, words = model.start(streams), np.full(streams, END_ID, np.int32)
    reported = time.monotonic()
    for index in range(len(drawn) - 1):
        state, words = step(state, words)
        drawn[index] = words
        if index + 1 >= steps:
            # Dropping the sentences that are under way would favour short ones.
            lengths[(words == END_ID) & (lengths == len(drawn))] = index + 1
            if (lengths < len(drawn)).all():
                break
        elif time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
            log.info(f"Sampled {(index + 1) * streams:,} of {tokens:,} words")
            reported = time.monotonic()
    return drawn.T[np.arange(len(drawn)) < lengths[:, None]]


def _step_over_vocabulary(model: IncrementalModel, generator: np.random.Generator) -> Step:
    def step(state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(model, UserModel):
            # The protocol promises a sentence's start only after `start`.
            state[words == END_ID] = model.start(1)
        state, log10_probs = model.advance(state, words)
        return state, _draw(log10_probs * np.float32(np.log(10)), generator.random(len(words)))

    return step


def _step_by_class(model: "NeuralModel", generator: np.random.Generator) -> Step:
    """Draw a class and then a word of it, which spares the logits of all other classes' words."""
    weights = model.placement.fetch(model.weights)
    bounds = model.network.classes.bounds
    has_choice = np.diff(bounds) > 1

    def step(state: np.ndarray, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = model.extend(state, words)
        features = np.ascontiguousarray(fields_of(state)[1])
        for_classes, for_words = generator.random((2, len(words)))
        classes = _draw(features @ weights.body.class_kernel + weights.body.class_bias, for_classes)
        words = bounds[classes]
        order = classes.argsort()
        starts = np.searchsorted(classes[order], np.arange(len(bounds)))
        for label in np.flatnonzero(has_choice & (np.diff(starts) > 0)):
            rows = order[starts[label] : starts[label + 1]]
            members = slice(bounds[label], bounds[label + 1])
            logits = features[rows] @ weights.output_rows[members].T + weights.output_bias[members]
            words[rows] += _draw(logits, for_words[rows])
        return state, words

    return step


def _draw(logits: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """A column for each row of `logits`, by its softmax and that row's `uniform` number in [0, 1)."""
    cumulative = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1, dtype=np.float64)
    return (cumulative > uniform[:, None] * cumulative[:, -1:]).argmax(axis=1).astype(np.int32)
