"""A language model's two graphs: for whole sentences, and for a step of a search. See docs/exporting.md."""

import json
import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from jax import Array
from onnx import GraphProto, ModelProto, helper

from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.neural.layers import RecurrentLayers
from rnnlm_jax.neural.matmul import EXACT
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.onnx.graph import Graph, Value
from rnnlm_jax.neural.onnx.tracing import traced
from rnnlm_jax.text.vocabulary import END_ID, OOV_ID

# The first whose ScatterElements can take a maximum, and the format of its time.
_OPSET, _IR_VERSION = 18, 8
_UNKNOWN_LOG_PROB = OOV_LOG10_PROB * math.log(10)


def as_onnx(
    model: NeuralModel, tokens: Sequence[str], ids: np.ndarray, end: int, streaming: bool
) -> ModelProto:
    """The graph takes indices into `tokens`, whose `ids` are the model's. `end` is the sentence mark's."""
    writer = _Writer(model, ids)
    graph = writer.steps() if streaming else writer.sentences()
    opsets = [helper.make_opsetid("", _OPSET)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="rnnlm-jax")
    metadata = {"model_type": "rnnlm", "version": 1, "sos_id": end, "eos_id": end, "vocab_size": len(tokens)}
    metadata |= {"num_layers": model.network.config.layers, "hidden_size": writer.half_state}
    metadata |= {"tokens": json.dumps(list(tokens), ensure_ascii=False)}
    helper.set_model_props(proto, {key: str(value) for key, value in metadata.items()})
    return proto


class _Writer:
    """In the graphs, a word has the model's id, and an unknown one that after the last."""

    def __init__(self, model: NeuralModel, ids: np.ndarray) -> None:
        self._model, self._network = model, model.network
        self._weights = model.placement.fetch(model.weights)
        self._unknown = len(model.vocabulary)
        self._ids = np.where(ids == OOV_ID, self._unknown, ids).astype(np.int64)
        self._graph = Graph()
        self._layer_state = self._network.state_size // self._network.config.layers
        # sherpa-onnx passes two states. An LSTM's halves are its h and its c.
        self.half_state = math.ceil(self._layer_state / 2)

    def sentences(self) -> GraphProto:
        graph = self._graph
        x, lengths = graph.input(np.int64, ["N", "L"], "x"), graph.input(np.int64, ["N"], "x_lens")
        # Time comes first from here on, and has one more step for the end.
        x = graph.Pad(graph.Transpose(x), [0, 0, 1, 0])
        times = graph.Unsqueeze(graph.Range(0, graph.Gather(graph.Shape(x), 0), 1), [1])
        is_word = graph.Less(times, lengths)
        words = graph.Where(is_word, self._words(graph.Where(is_word, x, 0)), END_ID)
        if self._model.direction == "backward":
            words = graph.ReverseSequence(words, lengths, time_axis=0, batch_axis=1)
        first = graph.Expand(self._model.first_state, graph.Concat(graph.Shape(lengths), [1], axis=0))
        # Padding gives zeros, and 0 is </s>.
        _, features = self._recurrence(graph.Pad(words, [1, 0, -1, 0]), first)

        is_scored, is_known = graph.LessOrEqual(times, lengths), graph.Less(words, self._unknown)
        places = graph.Transpose(graph.NonZero(graph.And(is_scored, is_known)))
        known = self._log_probs(graph.GatherND(features, places), graph.GatherND(words, places))
        log_probs = graph.ScatterND(graph.Where(is_known, 0.0, _UNKNOWN_LOG_PROB), places, known)
        nll = graph.Neg(graph.ReduceSum(log_probs, [0], keepdims=0))
        return graph.finished({"nll": (nll, ["N"])})

    def steps(self) -> GraphProto:
        graph, layers = self._graph, self._network.config.layers
        shape: list[int | str] = [layers, "N", self.half_state]
        x = graph.input(np.int64, ["N", "L"], "x")
        halves = graph.Concat(*(graph.input(np.float32, shape, name) for name in ("h0", "c0")), axis=2)
        state = graph.Transpose(graph.Slice(halves, [0], [self._layer_state], [2]), perm=[1, 0, 2])
        # A search begins with zeros.
        first = self._model.first_state
        state = graph.Add(graph.Reshape(state, [0, -1]), first)
        state, features = self._recurrence(self._words(graph.Transpose(x)), state)
        state = graph.Transpose(graph.Reshape(graph.Sub(state, first), [0, layers, -1]), perm=[1, 0, 2])
        padded = graph.Pad(state, [0, 0, 0, 0, 0, self._layer_state % 2])
        h, c = graph.outputs(2, "Split", padded, axis=2, num_outputs=2)
        log_probs = graph.Pad(
            self._all_log_probs(graph.Gather(features, -1)), [0, 0, 0, 1], _UNKNOWN_LOG_PROB
        )
        by_token = graph.Gather(log_probs, self._ids, axis=1)
        states = {"next_h0": (h, shape), "next_c0": (c, shape)}
        return graph.finished({"log_probs": (by_token, ["N", len(self._ids)]), **states})

    def _words(self, tokens: Value) -> Value:
        """The last entry serves the token -1."""
        return self._graph.Gather(np.append(self._ids, self._unknown), tokens)

    def _recurrence(self, words: Value, state: Value) -> list[str]:
        """After `words` [time, batch]: the last state, and all features [time, batch, features]."""
        graph, network, body = self._graph, self._network, self._weights.body
        table = network.input_embeddings(self._weights)
        unknown = self._model.unknown_input
        table = np.vstack([table, table[unknown] * (unknown != OOV_ID)])
        is_kept = network.keeps_state(np.arange(len(table)))[:, None].astype(np.float32)

        def step(previous: Array, embeddings: Array, keep: Array) -> tuple[Array, Array]:
            arguments = embeddings[None], previous, keep.reshape(1, -1) > 0
            outputs, states = cast(
                Any, RecurrentLayers(network.config).apply({"params": body.cell}, *arguments)
            )
            outputs = network.projected(body, outputs, 0, EXACT)
            return states.reshape(previous.shape), outputs.reshape(-1, network.features)

        loop = graph.inner()
        inputs = [
            (loop.input(np.float32, ["N", size]), size) for size in (network.state_size, table.shape[1], 1)
        ]
        return graph.scan(
            loop, traced(loop, step, inputs), state, graph.Gather(table, words), graph.Gather(is_kept, words)
        )

    def _class_log_probs(self, features: Value) -> Value:
        body = self._weights.body
        return self._graph.LogSoftmax(self._graph.Gemm(features, body.class_kernel, body.class_bias))

    def _log_probs(self, features: Value, words: Value) -> Value:
        """Of the `words` [tokens]. Only their own classes' words are scored, one class at a time."""
        graph, weights, classes = self._graph, self._weights, self._network.classes
        of_token = graph.Gather(classes.of_word.astype(np.int64), words)
        of_class = graph.GatherElements(
            self._class_log_probs(features), graph.Unsqueeze(of_token, [1]), axis=1
        )

        loop = graph.inner()
        so_far, this_class = loop.input(np.float32, ["tokens"]), loop.input(np.int64, [])
        bounds = np.stack([classes.bounds[:-1], classes.bounds[1:]], axis=1).astype(np.int64)
        first, end = loop.outputs(2, "Split", loop.Gather(bounds, this_class), num_outputs=2)
        members = loop.Transpose(loop.NonZero(loop.Equal(of_token, this_class)))
        rows, biases = (loop.Slice(array, first, end) for array in (weights.output_rows, weights.output_bias))
        log_probs = loop.LogSoftmax(loop.Gemm(loop.GatherND(features, members), rows, biases, transB=1))
        targets = loop.Unsqueeze(loop.Sub(loop.GatherND(words, members), first), [1])
        picked = loop.Squeeze(loop.GatherElements(log_probs, targets, axis=1), [1])
        summed = loop.ScatterND(so_far, members, loop.Add(loop.GatherND(so_far, members), picked))
        return graph.scan(loop, [summed], graph.Squeeze(of_class, [1]), graph.Unique(of_token))[0]

    def _all_log_probs(self, features: Value) -> Value:
        """[batch, vocabulary]"""
        graph, weights = self._graph, self._weights
        logits = graph.Gemm(features, weights.output_rows, weights.output_bias, transB=1)
        of_class = self._class_log_probs(features)
        of_word = graph.Expand(self._network.classes.of_word.astype(np.int64), graph.Shape(logits))

        def by_class(values: Value, reduction: str, initial: float) -> Value:
            start = graph.Expand(initial, graph.Shape(of_class))
            return graph.ScatterElements(start, of_word, values, axis=1, reduction=reduction)

        logits = graph.Sub(logits, graph.GatherElements(by_class(logits, "max", -math.inf), of_word, axis=1))
        offsets = graph.Sub(of_class, graph.Log(by_class(graph.Exp(logits), "add", 0.0)))
        return graph.Add(logits, graph.GatherElements(offsets, of_word, axis=1))
