"""An accelerator's training step, scoring and prefix trees against the CPU's, which share no word layer."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import rnnlm_jax
from rnnlm_jax import DataConfig, ModelConfig, OptimizerConfig, RunConfig, TrainConfig
from rnnlm_jax.core.machine import usable_cores
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.neural.kernels import loading
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.tasks import locate_texts
from rnnlm_jax.text.zipf import random_corpus, zipf_vocabulary
from rnnlm_jax.training.automatic import fit_to_corpus
from rnnlm_jax.training.epochs import Epoch
from rnnlm_jax.training.origin import make_network
from rnnlm_jax.training.step.stepper import Stepper

# Of a step, the largest error in the change to any array, as a share of that change's norm.
# Of scores, the largest error in a log10 probability.
TOLERANCES = {"float32": 1e-3, "bfloat16": 3e-2, "scoring": 1e-4, "prefix_tree": 1e-4}
_STEPS = 3
_REGULARIZERS = {
    "variational_dropout": True,
    "word_dropout": 0.1,
    "weight_dropout": 0.1,
    "activation_penalty": 1.0,
    "temporal_penalty": 1.0,
}
# Adam's first steps are the gradient's signs, which rounding flips. A large epsilon makes them smooth.
_ADAGRAD = OptimizerConfig("row_adagrad", 0.1, 0.25, 0.15, weight_decay=0.01, options={"eps": 0.1})
_SGD = OptimizerConfig("sgd", 1.0)


class Case(NamedTuple):
    model: dict[str, Any]
    train: dict[str, Any]
    optimizer: OptimizerConfig


CASES = {
    "elman": Case({}, {}, _ADAGRAD),
    "lstm": Case({"name": "lstm"}, {}, _SGD),
    "tied gru, regularised": Case({"name": "gru", "tied": True}, _REGULARIZERS, _ADAGRAD),
    "mingru": Case({"name": "mingru", "layers": 2}, {}, _SGD),
    "feedforward, full softmax": Case({"name": "feedforward", "classes": 1}, {}, _SGD),
    "bidirectional": Case({"direction": "both"}, {}, _SGD),
    "maxent, bptt=3": Case({"maxent_size": 1_000_000}, {"bptt": 3}, _SGD),
}


def against_the_cpu(words: int, hidden: int, classes: int, streams: int) -> dict[str, dict[str, float]]:
    """The errors of each of `CASES`. They run side by side, since compiling is nearly all of the work."""
    vocabulary = zipf_vocabulary(words)
    corpus = random_corpus(vocabulary, 20 * _STEPS * streams, 1)
    if not loading.available():
        raise SystemExit("The CPU's kernels did not load, so there is nothing independent to check against.")

    def errors(case: Case) -> dict[str, float]:
        model = ModelConfig(**{"hidden": hidden, "classes": classes, **case.model})
        train = TrainConfig(streams=streams, dropout=0.1, input_dropout=0.1, **case.train)
        config = fit_to_corpus(RunConfig(model=model, train=train, optimizer=case.optimizer), 10**9, words)
        network = make_network(model, vocabulary)
        start = jax.device_get(network.initial_weights(1))
        expected = _trained(network, start, corpus, config, _cpu(), "auto", "float32")
        found = _score_errors(network, expected, corpus)
        for precision in ("float32", "bfloat16"):
            weights = _trained(network, start, corpus, config, jax.devices()[0], "batched", precision)
            shares = jax.tree.map(_share_of_change, weights, expected, start)
            found[precision] = float(np.max(jax.tree.leaves(shares)))
        return found

    with ThreadPoolExecutor(usable_cores()) as pool:
        return dict(zip(CASES, pool.map(errors, CASES.values()), strict=True))


def failures(errors: dict[str, dict[str, float]]) -> list[str]:
    return [
        f"{case}: {check} is off by {error:.2g}"
        for case, found in errors.items()
        for check, error in found.items()
        if not error < TOLERANCES[check]
    ]


def resumed_and_loaded(scratch: Path) -> dict[str, float]:
    """Perplexities of an unbroken run, of one that is stopped and resumed, and of the latter's folder."""
    settings = TrainConfig(max_epochs=2, precision="float32")
    config = RunConfig(DataConfig(corpus="demo"), ModelConfig(hidden=48, classes=12), settings)
    unbroken = rnnlm_jax.train(config, scratch / "unbroken")
    rnnlm_jax.train(replace(config, train=replace(settings, max_epochs=1)), scratch / "resumed")
    resumed = rnnlm_jax.train(config, scratch / "resumed", resume=True)
    loaded = rnnlm_jax.evaluate(rnnlm_jax.load(resumed.folder), Path(str(locate_texts(config.data)[1])))
    return {
        "unbroken": unbroken.valid.perplexity,
        "resumed": resumed.valid.perplexity,
        "loaded": loaded.perplexity,
    }


def _cpu() -> Any:
    return jax.devices("cpu")[0]


def _share_of_change(found: np.ndarray, expected: np.ndarray, start: np.ndarray) -> float:
    # A single class's weights never change.
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected - start) or 1.0))


def _trained(
    network: Network,
    start: Params,
    corpus: Corpus,
    config: RunConfig,
    device: Any,
    layer: str,
    precision: str,
) -> Params:
    train = replace(config.train, word_layer=layer, precision=precision)
    stepper = Stepper(network, train, config.optimizer, [device])
    sent = stepper.send(Epoch(corpus, stepper.batcher, (1, 0)).piece(0, _STEPS))
    state, _ = stepper.run(stepper.start(jax.tree.map(np.array, start)), sent, _STEPS, 1.0)
    return stepper.placement.fetch(state).weights


def _score_errors(network: Network, weights: Params, corpus: Corpus) -> dict[str, float]:
    def model_on(device: Any, layer: str) -> NeuralModel:
        placement = scoring_placement(network, [device])
        return NeuralModel(network, Normalizer(), placement.put(weights), placement, layer)

    expected = next(model_on(_cpu(), "auto").log10_probs([corpus.stored]))
    model = model_on(jax.devices()[0], "batched")
    scores = {"scoring": next(model.log10_probs([corpus.stored]))}
    if network.sides == 1:
        words, parents, nodes = prefix_tree(corpus.stored, corpus.lengths)
        scores["prefix_tree"] = model.log10_probs_in_tree(words, parents)[nodes]
    return {check: float(np.abs(values - expected).max()) for check, values in scores.items()}
