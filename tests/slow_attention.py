"""The slow twin of the attention model: one pair, a word at a time, in float64, from the formulas."""

from dataclasses import replace

import jax
import numpy as np

from tests import slow_networks


def softmax(logits):
    odds = np.exp(logits - logits.max())
    return odds / odds.sum()


def slow_pair_log10_probs(network, weights, source, target):
    """Of the `target` ids and then `</s>`. An unknown word has -1, a vector of zeros, and the score -7."""
    weights = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), weights)
    config, body, of_word = network.config, weights.body, network.classes.of_word
    params, table = body.cell, weights.output_rows + body.class_kernel.T[of_word]

    def normalized(name, vectors):
        return np.array([params[name]["scale"] * one / np.sqrt(np.mean(one**2) + 1e-6) for one in vectors])

    def recurrence(name, vectors, hidden):
        cell = getattr(slow_networks, config.cell_name)
        return np.array(list(cell(replace(config, hidden=hidden), params[name], vectors)))

    def attended(layer, query):
        keys, values = (memory @ params[f"{role}_{layer}"] for role in ("keys", "values"))
        return softmax(keys @ query / np.sqrt(len(query))) @ values

    total = np.array([table[word] * (word != -1) for word in [*source, 0]])
    for layer in range(1, config.layers + 1):
        inputs, half = normalized(f"encoder_norm_{layer}", total), config.hidden // 2
        from_right = recurrence(f"encoder_backward_{layer}", inputs[::-1], half)[::-1]
        total += np.hstack([recurrence(f"encoder_forward_{layer}", inputs, half), from_right])
    memory = normalized("encoder_norm", total)

    step = -1 if config.direction == "backward" else 1
    words = [0, *target[::step], 0]
    total = np.array([table[word] * (word != -1) for word in words[:-1]])
    for layer in range(1, config.layers + 2):
        total += recurrence(f"decoder_{layer}", normalized(f"decoder_norm_{layer}", total), config.hidden)
        total += [attended(layer, one) for one in normalized(f"attention_norm_{layer}", total)]
    found = []
    for word, units in zip(words[1:], normalized("decoder_norm", total), strict=True):
        members = np.flatnonzero(of_word == of_word[word])
        of_class = softmax(units @ body.class_kernel + body.class_bias)[of_word[word]]
        within = softmax(weights.output_rows[members] @ units + weights.output_bias[members])[members == word]
        found.append(-7.0 if word == -1 else np.log10(of_class * within.sum()))
    return np.array([*found[:-1][::step], found[-1]])
