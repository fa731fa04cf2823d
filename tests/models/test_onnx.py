"""Exported graphs give our scores in ONNX Runtime, when they are called as sherpa-onnx calls them."""

import json
import math
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import rnnlm_jax
from rnnlm_jax import UserError
from rnnlm_jax.neural.cells.registry import BUILT_IN
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.text.normalizer import Normalizer
from tests.helpers import make_network, random_weights, write_files

SENTENCES = ["w9 w4 other w100 w1 w168", "", "w2", "w50 w50 w7"]


class LeakyCell(rnnlm_jax.Cell):
    @nn.compact
    def __call__(self, inputs, state, keep):
        def step(previous, now):
            current = (jnp.where(now[1][:, None], previous, 0) + jax.nn.relu(now[0])) / 2
            return current, current

        _, states = jax.lax.scan(step, state, (nn.Dense(self.config.hidden)(inputs), keep))
        return jnp.tanh(states), states


class SortingCell(rnnlm_jax.Cell):
    @nn.compact
    def __call__(self, inputs, state, keep):
        return jnp.sort(inputs) * self.param("scale", nn.initializers.ones, ()), inputs


def model_of(**options):
    network = make_network(**options)
    return NeuralModel(network, Normalizer(), jax.tree.map(lambda leaf: leaf / 2, random_weights(network)))


def session_of(model, **options):
    onnx.checker.check_model(path := rnnlm_jax.export(model, file="lm.onnx", overwrite=True, **options))
    session = onnxruntime.InferenceSession(path)
    return session, session.get_modelmeta().custom_metadata_map


def check_sentences(model, sentences, encode, **options):
    session, _ = session_of(model, **options)
    rows = [encode(sentence.split()) for sentence in sentences]
    x = np.array([[*row, *[1] * (max(map(len, rows)) - len(row))] for row in rows])
    (nll,) = session.run(["nll"], {"x": x, "x_lens": np.array(list(map(len, rows)))})
    assert -nll / math.log(10) == pytest.approx(list(map(model.score, sentences)), abs=1e-4)


def check_steps(model, sentence, encode, **options):
    session, metadata = session_of(model, streaming=True, **options)
    start = [np.zeros((int(metadata["num_layers"]), 2, int(metadata["hidden_size"])), np.float32)] * 2
    tokens, state, found = (
        [int(metadata["sos_id"]), *encode(sentence.split()), int(metadata["eos_id"])],
        start,
        [],
    )
    for at, token in enumerate(tokens[:-1]):
        log_probs, *state = session.run(None, {"x": np.full((2, 1), token), "h0": state[0], "c0": state[1]})
        assert log_probs.shape == (2, int(metadata["vocab_size"]))
        found.append(log_probs[1, tokens[at + 1]] / math.log(10) if tokens[at + 1] >= 0 else -7)
    assert found == pytest.approx([log10_prob for log10_prob, _, _ in model.full_scores(sentence)], abs=1e-4)
    at_once = session.run(None, {"x": np.array([tokens[:-1]] * 2), "h0": start[0], "c0": start[1]})[0]
    np.testing.assert_allclose(at_once, log_probs, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in BUILT_IN),
        {"name": "lstm", "layers": 2, "tied": True, "embedding": 5, "unknown": True},
        {"name": "mingru", "layers": 2, "class_sizes": (169,), "state": "carry"},
        {"name": "gru", "direction": "backward"},
        {"name": LeakyCell},
    ],
)
def test_every_cell(options):
    if isinstance(options["name"], type):
        options = {"name": rnnlm_jax.register_cell(options["name"])}
    model = model_of(**options)
    check_sentences(model, SENTENCES, model.vocabulary.ids_of)
    if model.direction == "forward":
        check_steps(model, SENTENCES[0], model.vocabulary.ids_of)


def test_an_rnnlm_model_starts_from_its_stored_state():
    model = model_of(state="carry")
    model.first_state = np.linspace(-0.4, 0.4, 7, dtype=np.float32)
    check_sentences(model, SENTENCES, model.vocabulary.ids_of)
    check_steps(model, SENTENCES[0], model.vocabulary.ids_of)


def test_the_ids_are_the_recognisers():
    model = model_of()
    tokens = ["<blk>", "<sos/eos>", "other", *model.vocabulary.words[:0:-1]]
    write_files(
        tokens="\ufeff" + "".join(f"{token}\t{at}\r\n" for at, token in enumerate(tokens)), upper="W1 0\nW2 1"
    )
    check_sentences(model, SENTENCES, lambda words: list(map(tokens.index, words)), tokens="tokens")
    check_steps(model, SENTENCES[0], lambda words: list(map(tokens.index, words)), tokens="tokens")
    assert session_of(model, tokens="tokens")[1]["sos_id"] == "1"
    with pytest.raises(UserError, match="lacks 2 of the 2 tokens"):
        session_of(model, tokens="upper")


def test_the_command_lists_the_models_own_ids(trained, command):
    assert "tokens=FILE" in command(f"export lm={trained.folder} format=onnx out=out")
    metadata = onnxruntime.InferenceSession("out/model.onnx").get_modelmeta().custom_metadata_map
    words = list(trained.model.vocabulary.words)
    assert Path("out/tokens.txt").read_text().split()[::2] == json.loads(metadata["tokens"]) == words


def test_what_onnx_cannot_hold_is_refused():
    for options, message in (
        ({"direction": "both"}, "bidirectional"),
        ({"maxent_size": 2000}, "maximum-entropy"),
        ({"name": rnnlm_jax.register_cell(SortingCell)}, "JAX's sort"),
    ):
        with pytest.raises(UserError, match=message):
            session_of(model_of(**options))
    assert not Path("lm.onnx").exists()
