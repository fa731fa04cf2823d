"""Converting between rnnlm's weights and ours.

rnnlm's state h is our s + 0.5, so a matrix on h is the same matrix on s, plus a bias of half its sums. It has
no biases of its own, so an exported model gets one more unit, which is always on, to carry ours. It begins
an independent sentence from h = 1 where we begin from s = 0; the vector of `</s>` makes up the difference.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.fingerprints import fingerprint_of
from rnnlm_jax.neural.config import MAX_MAXENT_SIZE, MAX_ORDER, ModelConfig
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.network import Body, Network, Params
from rnnlm_jax.neural.sharding.devices import scoring_devices
from rnnlm_jax.neural.storage.rnnlm_file import RnnlmFile, read_file
from rnnlm_jax.text.classes import WordClasses, frequency_classes
from rnnlm_jax.text.normalizer import Normalizer, normalizer_for
from rnnlm_jax.text.reading import START
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID, Vocabulary

# Every word turns the extra unit on, and it keeps itself on after an unknown word, which has no vector.
_ON = 25.0
_EMPTY_CLASS_BIAS = -40.0


class RnnlmModel(NeuralModel):
    """An rnnlm model, scored as rnnlm does: from the stored state, with no input for an unknown word."""

    def __init__(self, path: Path, devices: int | None = None, encoding: str = "utf-8") -> None:
        chosen_devices = scoring_devices(devices or 1)
        stored = read_file(path, encoding)
        network, weights = from_rnnlm(stored, path)
        placement = scoring_placement(network, chosen_devices)
        vocabulary = network.vocabulary
        normalizer = replace(normalizer_for(vocabulary.words), keeps_marks=START in vocabulary)
        super().__init__(network, normalizer, placement.put(weights), placement)
        # rnnlm cuts a long word at 99 bytes, so a few rare ones may end within a character.
        undecoded = [re.search(r"\\x[89a-f][0-9a-f]", word) is not None for word in vocabulary.words]
        if vocabulary.counts[undecoded].sum() > 1e-4 * vocabulary.counts.sum():
            self.defect = (
                f"{sum(undecoded):,} words of {path} are not {encoding}, and would match no text. Name its "
                "encoding, such as data.lm_encoding=latin-1."
            )
        self.path = path.absolute()
        self.first_state = stored.activation[: network.config.hidden] - 0.5
        self.unknown_input = OOV_ID
        arrays = (stored.of_word, stored.activation, stored.into_hidden, stored.out_of_hidden, stored.direct)
        self.stored_fingerprint = fingerprint_of(self, [network.carries_state, *arrays])


def from_rnnlm(stored: RnnlmFile, path: Path) -> tuple[Network, Params]:
    header = stored.header
    words = len(stored.vocabulary)
    if header["direct"] and not (
        2 * header["classes"] <= header["direct"] <= MAX_MAXENT_SIZE and header["direct_order"] <= MAX_ORDER
    ):
        raise UserError(
            f"The rnnlm model {path} has {header['direct']:,} direct connections of order "
            f"{header['direct_order']}, which cannot be read. Use -direct 1 to {MAX_MAXENT_SIZE // 10**6}."
        )
    into, out_of = stored.into_hidden.T, stored.out_of_hidden
    always_on = into.shape[1] > 1 and np.array_equal(into[:, -1], _always_on(len(into), words))
    hidden = into.shape[1] - 1 if always_on else into.shape[1]
    # What each of rnnlm's units holds when our state is 0.
    offsets = np.where(np.arange(into.shape[1]) < hidden, 0.5, 1).astype(np.float32)
    input_rows = into[:words, :hidden].copy()
    kernel = into[words : words + hidden, :hidden].copy()
    if header["independent"]:
        input_rows[END_ID] += kernel.sum(axis=0) / 2
    rows = out_of[:, :hidden].copy()
    biases = out_of @ offsets

    classes = WordClasses(stored.of_word)
    config = ModelConfig(
        hidden=hidden,
        learn_classes=False,
        classes=header["classes"],
        class_mass="count" if header["old_classes"] else "sqrt",
        state="reset" if header["independent"] else "carry",
        maxent_size=header["direct"] if header["direct_order"] else 0,
        maxent_order=max(header["direct_order"], 2) if header["direct"] else ModelConfig.maxent_order,
    )
    network = Network(config, stored.vocabulary, classes, header["classes"] - len(classes))
    table = None
    if network.maxent:
        table = np.pad(stored.direct, (0, network.maxent.length - len(stored.direct)))
        biases += np.concatenate(network.maxent.unigram_weights(table)[::-1])
        if header["direct_order"] <= 1:
            # With unigram features alone, the biases now hold all.
            table *= 0
    cell = {"kernel": kernel, "bias": offsets @ into[words:, :hidden]}
    weights = Params(
        input_rows, Body(cell, rows[words:].T, biases[words:]), rows[:words], biases[:words], table
    )
    return network, weights


def as_rnnlm(model: NeuralModel, name: str, **header: int) -> RnnlmFile:
    """The model under `name`, with these fields of the header; or an error that says what does not fit."""
    network = model.network
    config = network.config
    vocabulary = model.vocabulary
    _require_exportable(network, name)
    counts = _counts_for_classes(network)
    if counts is not None:
        vocabulary = Vocabulary(vocabulary.words, counts)
    if model.normalizer != Normalizer():
        warn(f"rnnlm reads text as it is. Give it text that is already as with {model.normalizer}.")

    weights = model.placement.fetch(model.weights)
    words = len(vocabulary)
    body = weights.body
    kernel = body.cell["kernel"]
    input_rows = network.input_embeddings(weights)
    if config.tied:
        input_rows = input_rows @ body.cell["input_kernel"]
    into = np.vstack([input_rows, kernel, body.cell["bias"] - kernel.sum(axis=0) / 2])
    if not network.carries_state:
        into[END_ID] -= kernel.sum(axis=0) / 2
    empty = _class_size(network) - len(body.class_bias)
    rows = np.pad(np.vstack([weights.output_rows, body.class_kernel.T]), ((0, empty), (0, 0)))
    biases = np.concatenate([weights.output_bias, body.class_bias, np.full(empty, _EMPTY_CLASS_BIAS)])
    biases -= rows.sum(axis=1) / 2
    direct = np.zeros(0, np.float32)
    if network.maxent:
        direct = weights.maxent[: config.maxent_size]
        # rnnlm will add what other features have left at the places of its unigram features.
        unigrams = np.concatenate(network.maxent.unigram_weights(weights.maxent)[::-1])
        biases[: len(unigrams)] -= unigrams
    header |= {
        "direct_order": config.maxent_order,
        "old_classes": int(config.class_mass == "count" or counts is not None),
        "independent": int(not network.carries_state),
    }
    return RnnlmFile(
        header,
        vocabulary,
        network.classes.of_word,
        np.append(model.first_state + 0.5, 1),
        np.vstack([into.T, _always_on(len(into), words)]),
        np.column_stack([rows, biases.astype(np.float32)]),
        direct,
    )


def _always_on(inputs: int, words: int) -> np.ndarray:
    weights = np.zeros(inputs, np.float32)
    weights[:words] = weights[-1] = _ON
    return weights


def _class_size(network: Network) -> int:
    """rnnlm's `-class`: the number asked for, with any that stayed empty, since it decides the boundaries."""
    wanted = min(network.config.classes or 0, len(network.vocabulary))
    return max(wanted, len(network.classes) + network.empty_classes)


def _counts_for_classes(network: Network) -> np.ndarray | None:
    """rnnlm computes the classes again from the counts. If the true ones give others, these give the right.

    Under `-old-classes`, a class ends at the word that takes the running total past the next equal share.
    """
    vocabulary, classes = network.vocabulary, network.classes
    recomputed = frequency_classes(
        vocabulary.counts, _class_size(network), network.config.class_mass == "sqrt"
    )
    if np.array_equal(recomputed.of_word, classes.of_word):
        return None
    sizes = np.diff(classes.bounds)
    counts = np.ones(len(vocabulary), np.int64)
    share = sizes.max() + 2
    counts[classes.bounds[1:] - 1] += share - sizes
    counts[classes.bounds[1] - 1] += 1
    counts[-1] += share * (_class_size(network) - len(classes)) - 1
    return counts


def _require_exportable(network: Network, name: str) -> None:
    config = network.config
    for fails, obstacle, advice in (
        (config.name != "elman", f"its {config.name} layer", "Train with model=elman."),
        (config.direction != "forward", f"model.direction={config.direction}", "Train a forward model."),
    ):
        if fails:
            raise UserError(f"{name} cannot be exported: rnnlm's format cannot hold {obstacle}. {advice}")
