"""Small texts and networks."""

import math
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np

from rnnlm_jax import DataConfig, ModelConfig, RunConfig, TrainConfig, score
from rnnlm_jax.cli.command_line import read_command_line
from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.given_keys import given_keys
from rnnlm_jax.cli.presets import settings_of
from rnnlm_jax.core.keys import from_keys
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.output.choice import capacity_for
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary
from rnnlm_jax.training.step.batches import Piece
from rnnlm_jax.training.step.stepper import Call, Stepper

# Lone words at the start and in the middle, classes that share a block of rows, and one that spans two.
UNEQUAL_CLASSES = (1, 1, 2, 3, 1, 5, 33, 123)


def zipf_text(sentences, seed):
    """Half of the words follow from the word before, so that there is something to learn."""
    generator = np.random.default_rng(seed)
    lines = []
    for _ in range(sentences):
        words = [int(generator.zipf(1.5)) % 40]
        for _ in range(generator.integers(1, 12)):
            words.append(
                (words[-1] * 7 + 3) % 40 if generator.random() < 0.5 else int(generator.zipf(1.5)) % 40
            )
        lines.append(" ".join(f"w{word}" for word in words) + "\n")
    return "".join(lines)


def small_config(texts, **train):
    data = DataConfig(*(str(texts / name) for name in ("train", "valid", "test")))
    return RunConfig(data, ModelConfig(hidden=12, classes=5), TrainConfig(**{"max_epochs": 3, **train}))


def small_arguments(texts):
    """The command-line arguments that give `small_config`."""
    files = [f"data.{name}={texts / name}" for name in ("train", "valid", "test")]
    return [*files, "model.hidden=12", "model.classes=5", "train.max_epochs=3"]


def keys_of_command(command, arguments):
    """The settings that the command would run with."""
    line = read_command_line(command, arguments)
    return from_keys(COMMANDS[command].module.Keys, settings_of(line, given_keys(line)).values)


def read_keys(arguments, command="train"):
    return keys_of_command(command, arguments).config


def last_wins(*arguments):
    """Each key once, since the commands refuse an input that is given twice."""
    return list({argument.partition("=")[0]: argument for argument in arguments}.values())


def make_network(class_sizes=UNEQUAL_CLASSES, hidden=7, unknown=False, **options):
    size = sum(class_sizes)
    words = ["</s>", *(f"w{index}" for index in range(1, size))]
    if unknown:
        words[3] = "<unk>"
    classes = WordClasses(np.repeat(np.arange(len(class_sizes), dtype=np.int32), class_sizes))
    vocabulary = Vocabulary(words, 1000 // np.arange(1, size + 1) + 1)
    return Network(ModelConfig(hidden=hidden, classes=len(classes), **options), vocabulary, classes)


def random_weights(network, seed=0, dtype=np.float32):
    """Standard normal weights, which are large enough that every one matters."""
    generator = np.random.default_rng(seed)
    return jax.tree.map(
        lambda leaf: jax.numpy.asarray(generator.normal(size=leaf.shape).astype(dtype)),
        network.weight_shapes,
    )


@cache
def random_model(words, **options):
    """A network that knows those `words`, and whose history matters."""
    network = make_network((1, len(words.split())), **options)
    network = replace(network, vocabulary=Vocabulary(["</s>", *words.split()], network.vocabulary.counts))
    return NeuralModel(network, Normalizer(), random_weights(network))


def floored_scores(model, texts):
    """Each text's log10 probability as a rescoring feature, with a floor of -10 for each word."""
    texts = list(texts)
    scores = (
        np.where(entry.oov, -10, np.maximum(entry.log10_probs, -10)).sum() for entry in score(model, texts)
    )
    return dict(zip(texts, scores, strict=True))


def random_ids(seed, tokens, end_rate=0.1, words=169):
    generator = np.random.default_rng(seed)
    ids = generator.integers(1, words, tokens).astype(np.int32)
    ids[generator.random(tokens) < 0.05] = -1
    ids[generator.random(tokens) < end_rate] = 0
    ids[-1] = 0
    return ids


def random_piece(batcher, seed, steps=1):
    """Random text for `steps` steps, with sentence ends, unknown words, padding and many rare words."""
    generator = np.random.default_rng(seed)
    network, window, streams = batcher.network, batcher.window, batcher.streams
    words = generator.integers(-1, len(network.vocabulary), (steps * window + sum(batcher.margins), streams))
    words[generator.random(words.shape) < 0.15] = 0
    lengths = np.full(streams, steps * window, np.int32)
    lengths[-1] = window // 2
    seeds = generator.integers(2**32, size=(steps, 2), dtype=np.uint32)
    return Piece(words.astype(np.int32), lengths, seeds, fresh=False)


def batch_of(batcher, layer, piece, step=0):
    counts = np.asarray(jax.jit(batcher.class_counts)(piece, layer.index))
    capacity = capacity_for(batcher.network, layer, batcher.window * batcher.streams, counts)
    return jax.jit(batcher.batch)(piece, step, layer.index, capacity)


def program_arguments(stepper):
    state = stepper.start(random_weights(stepper.network))
    sent = stepper.send(random_piece(stepper.batcher, 0))
    call = Call(np.int32(0), np.int32(1), np.ones(1, np.float32), np.zeros((2, 1), np.float32))
    return state, call, stepper.index, sent.piece, stepper.capacity(sent.class_counts, sent.loads)


def make_stepper(network, optimizer, devices=1, **train):
    settings = {"window": 8, "streams": 6, "dropout": 0.0, "input_dropout": 0.0, **train}
    return Stepper(network, TrainConfig(**settings), optimizer, jax.devices()[:devices])


def take_steps(stepper, steps, rate_scale=1.0, weights=None):
    """The state, on the host, and the four losses after the first `steps` of four random steps."""
    state = stepper.start(weights or random_weights(stepper.network))
    sent = stepper.send(random_piece(stepper.batcher, seed=1, steps=4))
    state, metrics = stepper.run(state, sent, steps, rate_scale)
    return stepper.placement.fetch(state), np.asarray(metrics)[0]


def assert_trees_close(actual, expected, tolerance):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, leaf), wanted in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        assert np.isfinite(leaf).all()
        np.testing.assert_allclose(
            leaf, wanted, rtol=tolerance, atol=tolerance, err_msg=jax.tree_util.keystr(path)
        )


def write_files(**contents):
    """Write files into the working folder. The last underscore of a name stands for a dot."""
    for name, content in contents.items():
        path = Path(".".join(name.rsplit("_", 1)))
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def snapshot(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def bigram_arpa(first, second):
    """A model of the two words, which likes them in that order."""
    unigrams = f"-2\t<unk>\n-99\t<s>\t-0.5\n-0.7\t</s>\n-0.6\t{first}\t-0.4\n-0.6\t{second}\t-0.4\n"
    bigrams = f"-0.1\t<s> {first}\n-0.2\t{first} {second}\n-0.4\t{second} </s>\n"
    return f"\\data\\\nngram 1=5\nngram 2=3\n\n\\1-grams:\n{unigrams}\n\\2-grams:\n{bigrams}\n\\end\\\n"


class Stopped(Exception):
    pass


@contextmanager
def stopping(monkeypatch, owner, name, after=math.inf):
    """Yields a list of the function's calls. Those `after` so many raise `Stopped`."""
    calls, function = [], getattr(owner, name)

    def counted(*arguments, **keywords):
        calls.append(arguments)
        if len(calls) > after:
            raise Stopped
        return function(*arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, counted)
        yield calls
