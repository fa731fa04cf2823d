"""What a run starts from: its texts, and a new network or a saved one."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError, require, require_range
from rnnlm_jax.core.keys import key_values
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.neural.cells.base import make_cell
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.neural.storage.rnnlm_conversion import from_rnnlm
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, read_file
from rnnlm_jax.neural.storage.run_folder import best_checkpoint, read_network
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.text.class_file import read_class_labels
from rnnlm_jax.text.classes import frequency_classes, grouped
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.dataset import Dataset, load_dataset, require_covered
from rnnlm_jax.text.normalizer import Normalizer, normalizer_for
from rnnlm_jax.text.normalizer_models import read_subwords, read_truecaser
from rnnlm_jax.text.pair_dataset import PairCorpus, load_pairs
from rnnlm_jax.text.reading import existing_file
from rnnlm_jax.text.vocabulary import Vocabulary
from rnnlm_jax.text.word_list import read_word_list
from rnnlm_jax.training.automatic import fit_to_corpus, with_stored_choices
from rnnlm_jax.training.automatic_pairs import fit_to_pairs
from rnnlm_jax.training.config import VOCABULARY_KEYS, RunConfig, stored_config
from rnnlm_jax.training.selection import model_in

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    config: RunConfig  # with every default filled in
    dataset: Dataset
    network: Network
    first_weights: Callable[[], Params]


class _Saved(NamedTuple):
    network: Network
    normalizer: Normalizer
    weights: Callable[[], Params]


def find_origin(config: RunConfig, resumed: Path | None, platform: str = "cpu") -> Origin:
    """Load the texts and make the network. A `resumed` run reuses its stored vocabulary and classes."""
    config = config.absolute()
    if config.init is not None:
        # The run records a sweep's best run, since the sweep may later have another.
        config = replace(config, init=str(model_in(Path(config.init), announce=True)))
    stored = read_network(resumed) if resumed and holds(resumed, RUN) else None
    if resumed and stored:
        config = with_stored_choices(config, stored_config(resumed))
    if config.init is not None:
        path = Path(config.init)
        saved = _Saved(*stored, lambda: _open_saved(path).weights()) if stored else _open_saved(path)
        if holds(path, RUN) and config.data.source.language is None:
            source = replace(config.data.source, language=stored_config(path).data.source.language)
            config = replace(config, data=replace(config.data, source=source))
        return _adapted(config, saved, platform, has_begun=bool(stored))

    check_layer_keys(config)
    if config.model.class_file is not None and not stored:
        existing_file(config.model.class_file)
    words = None if config.vocabulary is None else read_word_list(config.vocabulary, config.data)
    normalizer = stored[1] if stored else None
    if normalizer is not None:
        _require_same_models(config.data, normalizer)
    dataset = _load(config, words, normalizer, is_checked=not stored)
    is_listed = words is not None or (resumed and stored and stored_config(resumed).vocabulary)
    if (
        stored
        and stored[1].canonical
        and is_listed
        and set(dataset.vocabulary.words) != set(stored[0].vocabulary.words)
    ):
        raise UserError("Cannot resume: the vocabulary has changed. Undo that, or train into another out=.")
    config, dataset = _fitted(config, dataset, platform)
    if stored:
        network = stored[0]
    elif config.model.class_file is None and not config.model.learn_classes:
        network = make_network(config.model, dataset.vocabulary)
    else:
        network = _with_labelled_words(config, dataset)
    if config.model.class_file is not None:
        config.model.classes = len(network.classes)
    network = replace(network, config=config.model)
    dataset = replace(dataset, vocabulary=network.vocabulary)
    return Origin(config, dataset, network, partial(network.initial_weights, config.seed))


def _load(
    config: RunConfig, words: Sequence[str] | None, normalizer: Normalizer | None, is_checked: bool
) -> Dataset:
    if config.model.attends:
        return load_pairs(config.data, config.model.channel, normalizer, is_checked)
    config.data.require_no_source("only model=attention reads a source")
    return load_dataset(config.data, config.model.state == "carry", words, normalizer, is_checked)


def _fitted(config: RunConfig, dataset: Dataset, platform: str) -> tuple[RunConfig, Dataset]:
    if isinstance(dataset.train, PairCorpus):
        config, pairs = fit_to_pairs(config, dataset.train, platform)
        dataset = replace(dataset, train=pairs)
    return fit_to_corpus(config, dataset.train.tokens, len(dataset.vocabulary), platform), dataset


def _require_same_models(data: DataConfig, stored: Normalizer) -> None:
    """A resumed run reads with its own copies, so the files that it was given may have gone."""
    for key, read in (("subwords", read_subwords), ("truecaser", read_truecaser)):
        path, own = getattr(data, key), getattr(stored, key)
        if isinstance(path, str) and (own is None or (Path(path).exists() and read(path) != own)):
            raise UserError(f"Cannot resume: data.{key} has changed. Undo that, or train into another out=.")


def unused_layer_keys(config: RunConfig) -> dict[str, Any]:
    """The settings that are not at their defaults, and that the network's kind of layer has no use for."""
    settings, defaults = key_values(config), key_values(RunConfig())
    optional = {"model.embedding", "model.layers", "model.order", "train.bptt", "train.weight_dropout"}
    unused = optional - set(make_cell(config.model).uses)
    if config.model.attends:
        require(
            "model.layers" not in unused,
            "model.cell",
            config.model.cell,
            "a layer that can be stacked, such as lstm",
        )
        unused |= {
            "model.embedding",
            "model.maxent_size",
            "train.bptt",
            "vocabulary",
            "data.min_count",
            "data.max_vocabulary",
        }
        unused |= set() if config.train.window == config.train.max_length else {"train.window"}
    else:
        unused |= {"model.cell", "model.channel", "train.max_length", "train.max_source_length"}
    return {key: settings[key] for key in sorted(unused) if settings[key] != defaults[key]}


def check_layer_keys(config: RunConfig) -> None:
    for key, value in unused_layer_keys(config).items():
        require(False, key, value, f"left out: model={config.model.name} has no use for it")


def make_network(config: ModelConfig, vocabulary: Vocabulary) -> Network:
    """A network whose word classes are frequency bins."""
    assert config.classes is not None
    wanted = min(config.classes, len(vocabulary))
    classes = frequency_classes(vocabulary.counts, wanted, square_root=config.class_mass == "sqrt")
    _note_fewer_classes(config, vocabulary, len(classes))
    return Network(config, vocabulary, classes)


def _with_labelled_words(config: RunConfig, dataset: Dataset) -> Network:
    model, vocabulary = config.model, dataset.vocabulary
    if model.class_file is not None:
        labels = read_class_labels(Path(model.class_file), vocabulary, config.data.encoding)
    else:
        from rnnlm_jax.text import clustering  # Numba is slow to import.

        assert model.classes is not None
        wanted = min(model.classes, len(vocabulary))
        require_range("model.classes", wanted, 1, clustering.MAX_CLASSES)
        _note_fewer_classes(model, vocabulary, wanted)
        log.info(f"Learning {wanted:,} classes")
        bigrams = clustering.count_bigrams(dataset.train, vocabulary)
        labels = clustering.learn_class_labels(bigrams, wanted, model.class_cost or 0.0)
    return Network(model, *grouped(vocabulary, labels))


def _note_fewer_classes(config: ModelConfig, vocabulary: Vocabulary, classes: int) -> None:
    if classes != config.classes:
        warn(f"model.classes={config.classes} is too many for {len(vocabulary):,} words: using {classes}.")


def _open_saved(path: Path) -> _Saved:
    if holds(path, RUN):
        network, normalizer = read_network(path)
        best = best_checkpoint(path)
        return _Saved(
            network, normalizer, lambda: Checkpoints(path).restore(best, "weights", network.weight_shapes)
        )
    if not is_rnnlm_file(path):
        problem = "is no network" if path.exists() else "does not exist"
        raise UserError(f"init={path} {problem}. Give a run folder of rnnlm-train, or an rnnlm model.")
    network, weights = from_rnnlm(read_file(path), path)
    # A run holds no classes without words.
    network = replace(network, empty_classes=0)
    kept = len(network.classes)
    body = weights.body
    weights = weights._replace(
        body=body._replace(class_kernel=body.class_kernel[:, :kept], class_bias=body.class_bias[:kept]),
        maxent=weights.maxent[: network.maxent.length] if network.maxent else None,
    )
    return _Saved(network, normalizer_for(network.vocabulary.words), lambda: weights)


def _adapted(config: RunConfig, saved: _Saved, platform: str, has_begun: bool) -> Origin:
    """The origin of a run with `init=`, whose saved model decides the network, vocabulary and normaliser."""
    network = saved.network
    reading = {key: getattr(saved.normalizer, key) for key in ("lowercase", "tokenize", "language")}
    data = replace(config.data, **reading, **{key: getattr(DataConfig(), key) for key in VOCABULARY_KEYS})
    adapted = replace(config, model=network.config, data=data)
    requested = key_values(config)
    needed = key_values(adapted)
    defaults = key_values(RunConfig())
    for key, value in requested.items():
        if value not in (needed[key], defaults[key]):
            saved_has = "its own vocabulary" if key.removeprefix("data.") in VOCABULARY_KEYS else needed[key]
            raise UserError(
                f"{key}={value} does not fit init={config.init}, which has {saved_has}. Leave it out."
            )
    if "train.weight_dropout" in unused_layer_keys(adapted):
        # A recipe may have set it, since the kind of layer is not known until now.
        warn(f"train.weight_dropout is dropped: the saved {network.config.name} has no use for it.")
        adapted = replace(adapted, train=replace(adapted.train, weight_dropout=0.0))
    check_layer_keys(adapted)
    dataset = _load(adapted, None, saved.normalizer, is_checked=not has_begun)
    vocabulary = network.vocabulary
    dataset = replace(dataset, vocabulary=vocabulary)
    if not has_begun:
        require_covered(str(data.train or data.corpus), dataset.train, vocabulary, data.max_oov)
    new = np.array([word not in vocabulary for word in dataset.train.types])
    if tokens := dataset.train.counts()[new].sum():
        warn(
            f"The saved model's vocabulary stays as it is, and lacks {tokens / dataset.train.tokens:.2%} of "
            f"the training tokens. They {'are left out' if vocabulary.unknown_id < 0 else 'count as <unk>'}."
        )
    return Origin(*_fitted(adapted, dataset, platform), network, saved.weights)
