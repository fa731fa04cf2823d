"""Looking inside a model: the next word's distribution, word embeddings and hidden states."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from rnnlm_jax.core.errors import UserError, require, require_type
from rnnlm_jax.lm.protocols import LanguageModel, PairScorer, direction_of
from rnnlm_jax.models.loading import as_model, needs_source_error
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sources import checked_strings

if TYPE_CHECKING:
    from rnnlm_jax.neural.model import NeuralModel


def next_words(model: LanguageModel, prefix: str = "") -> dict[str, float]:
    """The distribution of the word that follows the start of a sentence.

    Args:
        model: Any model but a bidirectional one.
        prefix: The sentence so far. For a backward model it is the sentence's end, and the result is the
            distribution of the word before it.

    Returns:
        The log10 probability of each word of the vocabulary, with `</s>`, the likeliest first.

    Example:
        >>> distribution = rnnlm_jax.next_words(rnnlm_jax.load("my-ngram"), "we need a quiet")
        >>> next(iter(distribution)), round(10 ** distribution["room"], 2)
        ('room', 1.0)
    """
    require_type("prefix", prefix, str)
    model = as_model(model)
    (words,) = model.normalizer.sentences([prefix], "The prefix")
    ids = model.vocabulary.encode([END, *(words[::-1] if direction_of(model) == "backward" else words)])
    state = model.start(1)
    for word in ids[:-1, None]:
        state = model.extend(state, word)
    _, (log10_probs,) = model.advance(state, ids[-1:])
    ranking = np.argsort(-log10_probs, kind="stable")
    return dict(
        zip(
            map(model.vocabulary.words.__getitem__, ranking.tolist()),
            log10_probs[ranking].tolist(),
            strict=True,
        )
    )


def embeddings(model: LanguageModel, layer: str = "input") -> np.ndarray:
    """A network's word vectors.

    Args:
        model: A network.
        layer: `input` or `output`.

    Returns:
        An array [vocabulary, size], whose row i belongs to `model.vocabulary.words[i]`.

    Example:
        >>> model = rnnlm_jax.load("my-run")
        >>> vectors = dict(zip(model.vocabulary.words, rnnlm_jax.embeddings(model)))
        >>> vectors["room"].shape
        (8,)
    """
    require(layer in ("input", "output"), "layer", layer, "input or output")
    network = _as_network(model, "word vectors")
    weights = network.placement.fetch(network.weights)
    return network.network.input_embeddings(weights) if layer == "input" else np.array(weights.output_rows)


def hidden_states(model: LanguageModel, sentences: Iterable[str]) -> Iterator[np.ndarray]:
    """The top layer's hidden state at each token. Every sentence is read from the initial state.

    Args:
        model: A network. An Elman layer's state is its sigmoid less 0.5.
        sentences: Strings without sentence marks.

    Returns:
        An iterator with an array [words + 1, hidden] for each sentence. Row i is the state from which token i
        is predicted, and the last token is `</s>`. So the last row has read the whole sentence, forward or
        backward. A bidirectional network's rows hold both directions' states. With tied embeddings of
        another size than the layer, the states are projected to that size.

    Example:
        >>> (states,) = rnnlm_jax.hidden_states(rnnlm_jax.load("my-run"), ["a quiet room"])
        >>> states.shape
        (4, 8)
    """
    network = _as_network(model, "hidden states")
    split = model.normalizer.sentences(checked_strings(sentences, "sentences"))
    return (network.hidden_states(model.vocabulary.encode([*words, END])) for words in split)


def _as_network(model: LanguageModel, wanted: str) -> "NeuralModel":
    from rnnlm_jax.neural.model import NeuralModel  # JAX takes seconds to import.

    if isinstance(model, PairScorer):
        raise needs_source_error(model)
    if not isinstance(model, NeuralModel):
        raise UserError(
            f"Only a network has {wanted}, and this is of type {type(model).__name__}. Load a run folder."
        )
    return model
