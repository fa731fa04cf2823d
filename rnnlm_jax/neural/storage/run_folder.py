"""Writing down a run's network, and loading its model. docs/formats.md gives the layout."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading, write_text
from rnnlm_jax.neural.attention.model import AttentionModel
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.network import Network, Params
from rnnlm_jax.neural.sharding.devices import scoring_devices
from rnnlm_jax.neural.sharding.memory import array_bytes, device_memory, require_memory
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.store.kinds import RUN, VOCABULARY_FILE
from rnnlm_jax.store.manifests import read_manifest, verify, write_manifest
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import load_normalizer, save_normalizer
from rnnlm_jax.text.vocabulary import Vocabulary


def describe_run(
    folder: Path, network: Network, config: dict[str, Any], texts: dict[str, str], normalizer: Normalizer
) -> None:
    """Write the vocabulary, the normalizer and run.json into an empty folder. `texts` has fingerprints."""
    vocabulary = {
        "words": network.vocabulary.words,
        "counts": network.vocabulary.counts.tolist(),
        "classes": network.classes.of_word.tolist(),
    }
    write_text(folder / VOCABULARY_FILE, json.dumps(vocabulary, ensure_ascii=False) + "\n")
    fields = {"config": config, "texts": texts, "normalizer": save_normalizer(normalizer, folder)}
    write_manifest(folder, RUN, fields, folder.iterdir())


def read_network(folder: Path) -> tuple[Network, Normalizer]:
    verify(folder, manifest := read_manifest(folder, RUN))
    with reading(folder / RUN.file):
        config = ModelConfig(**manifest["config"]["model"])
        config.check()
        normalizer = load_normalizer(manifest["normalizer"], folder)
        stored = json.loads((folder / VOCABULARY_FILE).read_bytes())
    classes = WordClasses(np.array(stored["classes"], np.int32))
    return Network(config, Vocabulary(stored["words"], stored["counts"]), classes), normalizer


def mark_diverged(folder: Path) -> None:
    """Keep the run from opening as a model. It can still be resumed, which takes the mark away."""
    write_manifest(folder, RUN, read_manifest(folder, RUN) | {"diverged": True})


def best_checkpoint(folder: Path) -> int:
    if read_manifest(folder, RUN).get("diverged"):
        raise UserError(
            f"The run in {folder} diverged, and holds no model. Train with a lower optimizer.rate."
        )
    best = Checkpoints(folder).best()
    if best is None:
        raise UserError(
            f"The run in {folder} has no checkpoint. Wait for its first, or go on with it: "
            "rnnlm-train out=FOLDER resume=true"
        )
    return best


def load_run(folder: Path, devices: int | None = None) -> NeuralModel | AttentionModel:
    """The run's best model so far. Only JSON and arrays are read, and nothing is written."""
    network, normalizer = read_network(folder)
    best = best_checkpoint(folder)
    language = read_manifest(folder, RUN)["config"]["data"].get("source", {}).get("language")
    restore = partial(Checkpoints(folder).restore, best, "weights")
    return placed_model(folder, network, normalizer, language, restore, devices)


def placed_model(
    path: Path,
    network: Network,
    normalizer: Normalizer,
    source_language: str | None,
    read_weights: Callable[[Params], Params],
    devices: int | None,
) -> NeuralModel | AttentionModel:
    """The model at `path`, on as many devices as it needs. `read_weights` takes their shapes."""
    chosen_devices = scoring_devices(devices)
    shapes = network.weight_shapes
    size = array_bytes(shapes)
    if devices is None and 2 * size <= device_memory(chosen_devices[0]):
        chosen_devices = chosen_devices[:1]
    placement = scoring_placement(network, chosen_devices[:1] if network.config.attends else chosen_devices)
    on_each = array_bytes(placement.shapes_on_each(shapes))
    require_memory(chosen_devices, on_each, size, f"The model in {path}", "Use a machine with more.")
    weights = read_weights(shapes)
    model: NeuralModel | AttentionModel
    if network.config.attends:
        model = AttentionModel(network, normalizer, source_language, weights)
    else:
        model = NeuralModel(network, normalizer, placement.put(weights), placement)
    model.path = path.absolute()
    return model
