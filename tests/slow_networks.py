"""The slow twin of every network's forward pass: a word at a time, in float64, from the formulas."""

import jax
import numpy as np

from rnnlm_jax.neural.output.maxent import _MULTIPLIERS

PRIMES = _MULTIPLIERS.tolist()


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def elman(config, weights, vectors):
    state = np.full(config.hidden, 0.5)
    for vector in vectors:
        if config.tied:
            vector = vector @ weights["input_kernel"]
        state = sigmoid(vector + (state - 0.5) @ weights["kernel"] + weights["bias"])
        yield state - 0.5


def feedforward(config, weights, vectors):
    context = [np.zeros(config.embedding)] * (config.order - 1)
    for vector in vectors:
        context = [vector, *context[:-1]]
        yield np.tanh(np.concatenate(context) @ weights["kernel"] + weights["bias"])


def lstm(config, weights, vectors):
    output = memory = np.zeros(config.hidden)
    for vector in vectors:
        i, f, g, o = np.split(
            vector @ weights["input_kernel"] + output @ weights["kernel"] + weights["bias"], 4
        )
        memory = sigmoid(f) * memory + sigmoid(i) * np.tanh(g)
        output = sigmoid(o) * np.tanh(memory)
        yield output


def gru(config, weights, vectors):
    output = np.zeros(config.hidden)
    for vector in vectors:
        x = np.split(vector @ weights["input_kernel"] + weights["bias"], 3)
        h = np.split(output @ weights["kernel"], 3)
        r, z = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
        output = (1 - z) * np.tanh(x[2] + r * h[2]) + z * output
        yield output


def mingru(config, weights, vectors):
    state = np.zeros(config.hidden)
    for vector in vectors:
        z, candidate, gate = np.split(vector @ weights["input_kernel"] + weights["bias"], 3)
        state = (1 - sigmoid(z)) * state + sigmoid(z) * candidate
        output = (state * sigmoid(gate)) @ weights["output_kernel"]
        if len(vector) == config.hidden:
            output += vector
        yield weights["scale"] * output / np.sqrt(np.mean(output**2) + 1e-6)


def outputs_after(network, weights, words, side):
    config, rows = network.config, weights.input_rows
    if config.tied:
        rows = weights.output_rows + weights.body.class_kernel.T[network.classes.of_word]
    rows = np.split(rows, network.sides, axis=1)[side]
    vectors = [rows[word] * (word != -1) for word in words]
    for layer in range(config.layers):
        own = weights.body.cell.get(f"{'backward' if side else 'layer'}_{layer + 1}", weights.body.cell)
        vectors = list(globals()[config.name](config, own, vectors))
    if config.tied and rows.shape[1] != config.hidden:
        return np.array(vectors) @ np.split(weights.body.cell["output_projection"], network.sides)[side]
    return vectors


def hashed_place(size, history, label):
    key = PRIMES[0] * PRIMES[1] % 2**32 * (1 if label is None else label + 1)
    for lag, word in enumerate(history, 1):
        key += PRIMES[(len(history) * PRIMES[lag] + lag) % 2**32 % len(PRIMES)] * (word + 1)
    return key % (size // 2) + (0 if label is None else size // 2)


def hashed_logits(config, table, history, label, count):
    """For the classes if `label` is None, or else for that class's words. `history` is latest first."""
    logits = np.zeros(count)
    for length in range(1, config.maxent_order if config.maxent_size else 1):
        if -1 in history[:length]:
            break
        first = hashed_place(config.maxent_size, history[:length], label)
        logits += table[first : first + count]
    return logits


def piece_log10_probs(network, weights, targets):
    """Of words that are read from the neutral state, in this order."""
    config, body, of_word = network.config, weights.body, network.classes.of_word
    unknown = network.vocabulary.words.index("<unk>") if "<unk>" in network.vocabulary else -1
    words = [0, *(unknown if word == -1 else word for word in targets)]
    features = outputs_after(network, weights, words[:-1], 0)
    if config.direction == "both":
        from_right = outputs_after(network, weights, words[:1:-1] or [0], 1)
        # The last word and </s> both have only </s> to their right.
        features = np.hstack([features, [*from_right[::-1], from_right[0]][-len(features) :]])
    for place, (word, units) in enumerate(zip(targets, features, strict=True)):
        history = [words[max(place - lag, 0)] for lag in range(config.maxent_order)]
        label, members = int(of_word[word]), np.flatnonzero(of_word == of_word[word])
        class_logits = units @ body.class_kernel + body.class_bias
        class_odds = np.exp(
            class_logits + hashed_logits(config, weights.maxent, history, None, len(class_logits))
        )
        word_logits = weights.output_rows[members] @ units + weights.output_bias[members]
        word_odds = np.exp(word_logits + hashed_logits(config, weights.maxent, history, label, len(members)))
        within_class = word_odds[members == word].sum() / word_odds.sum()
        yield -7.0 if word == -1 else np.log10(class_odds[label] / class_odds.sum() * within_class)


def slow_log10_probs(network, weights, ids):
    weights = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), weights)
    ids, found = np.asarray(ids), []
    pieces = [ids] if network.config.state == "carry" else np.split(ids, np.flatnonzero(ids[:-1] == 0) + 1)
    for piece in map(np.ndarray.tolist, pieces):
        if network.config.direction == "backward":
            *scores, end = piece_log10_probs(network, weights, [*piece[-2::-1], 0])
            found += [*scores[::-1], end]
        else:
            found += piece_log10_probs(network, weights, piece)
    return np.array(found)
