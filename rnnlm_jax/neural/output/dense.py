"""The output layer over the whole vocabulary: the oracle for the fast forms, and what sampling needs."""

import jax
import jax.numpy as jnp
from jax import Array

from rnnlm_jax.neural.matmul import EXACT
from rnnlm_jax.neural.network import Body, Params, class_log_probs
from rnnlm_jax.text.classes import WordClasses


def word_logits(weights: Params, states: Array) -> Array:
    """Every word's logit, [vocabulary, tokens], from states [tokens, hidden]."""
    return EXACT(weights.output_rows, states, transpose_right=True) + weights.output_bias[:, None]


def word_log_probs(
    body: Body, classes: WordClasses, states: Array, logits: Array, class_extra: Array | None = None
) -> Array:
    """Natural log of P(word | state), [tokens, vocabulary], from `word_logits` and extra class logits."""
    of_word = classes.of_word
    logits -= jax.ops.segment_max(jax.lax.stop_gradient(logits), of_word, len(classes))[of_word]
    within_class = logits - jnp.log(jax.ops.segment_sum(jnp.exp(logits), of_word, len(classes)))[of_word]
    return class_log_probs(body, states, class_extra)[:, of_word] + within_class.T
