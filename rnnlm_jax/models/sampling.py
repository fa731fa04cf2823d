"""Drawing sentences from any model."""

from collections.abc import Iterator

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import require
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.protocols import PairScorer, direction_of
from rnnlm_jax.models.config import SampleArguments
from rnnlm_jax.models.loading import needs_source_error, opened
from rnnlm_jax.text.vocabulary import END_ID

_BATCH = 16


@takes(SampleArguments)
def sample(arguments: SampleArguments) -> Iterator[str]:
    """Draw independent sentences from a model.

    Returns:
        An iterator over the sentences, with the prefix and without `</s>`. Subwords are joined into words.

    Example:
        >>> list(rnnlm_jax.sample(rnnlm_jax.load("my-ngram"), 1, temperature=0, prefix="we need a quiet"))
        ['we need a quiet room .']
    """
    model, count, prefix = opened(arguments.model), arguments.count, arguments.prefix
    if isinstance(model, PairScorer):
        raise needs_source_error(model)
    backward = direction_of(model) == "backward"
    require(not (backward and prefix), "prefix", prefix, "left out: a backward model begins at the end")
    normalizer = model.normalizer
    (prefix_words,) = normalizer.sentences([prefix], "The prefix")
    if unknown := [word for word in prefix_words if word not in model.vocabulary]:
        warn(f"The model does not know these words of the prefix: {' '.join(unknown)}")

    state = model.start(_BATCH)
    for word in (END_ID, *model.vocabulary.encode(prefix_words)):
        state, first_log10_probs = model.advance(state, np.full(_BATCH, word))

    def draw_batch(first: int) -> Iterator[str]:
        generator = np.random.default_rng((arguments.seed, first))
        sentences = [list(prefix_words) for _ in range(min(_BATCH, count - first))]
        running = np.arange(_BATCH) < len(sentences)
        current, log10_probs = state, first_log10_probs
        for _ in range(arguments.max_words):
            words = _draw(log10_probs, arguments.temperature, generator)
            running &= words != END_ID
            if not running.any():
                break
            for row in np.flatnonzero(running):
                sentences[row].append(model.vocabulary.words[words[row]])
            current, log10_probs = model.advance(current, words)
        return (
            normalizer.readable(normalizer.joined(words[::-1] if backward else words)) for words in sentences
        )

    return (sentence for first in range(0, count, _BATCH) for sentence in draw_batch(first))


def _draw(log10_probs: np.ndarray, temperature: float, generator: np.random.Generator) -> np.ndarray:
    """One word for each row of `log10_probs` [batch, vocabulary]."""
    if temperature == 0:
        return log10_probs.argmax(axis=1)
    below_best = (log10_probs - log10_probs.max(axis=1, keepdims=True)).astype(np.float64)
    cumulative = np.exp(below_best * (np.log(10) / temperature)).cumsum(axis=1)
    return (cumulative <= generator.random((len(cumulative), 1)) * cumulative[:, -1:]).sum(axis=1)
