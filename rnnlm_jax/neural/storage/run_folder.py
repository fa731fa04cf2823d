"""Writing down a run's network, and loading its model. docs/formats.md gives the layout."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import RUN_FILE, VOCABULARY_FILE, reading, write_json, write_text
from rnnlm_jax.neural.config import stored_model
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.network import Network
from rnnlm_jax.neural.sharding.devices import scoring_devices
from rnnlm_jax.neural.sharding.memory import array_bytes, device_memory, require_memory
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.neural.storage.description import FORMAT, VERSION, read_description
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import load_normalizer, save_normalizer
from rnnlm_jax.text.vocabulary import Vocabulary


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def describe_run(
    folder: Path, network: Network, config: dict[str, Any], texts: dict[str, str], normalizer: Normalizer
) -> None:
    """Write the settings, the `texts`' fingerprints, the normalizer, the vocabulary and the classes."""
    vocabulary = {
        "words": network.vocabulary.words,
        "counts": network.vocabulary.counts.tolist(),
        "classes": network.classes.of_word.tolist(),
    }
    description = {"config": config, "texts": texts, "vocabulary_sha256": _checksum(vocabulary)}
    description["normalizer"] = save_normalizer(normalizer, folder)
    write_json(folder / RUN_FILE, {"format": FORMAT, "version": VERSION, **description})
    write_text(folder / VOCABULARY_FILE, json.dumps(vocabulary, ensure_ascii=False) + "\n")


def read_network(folder: Path) -> tuple[Network, Normalizer]:
    description = read_description(folder)
    with reading(folder / RUN_FILE):
        config = stored_model(description["config"]["model"])
        config.check()
        normalizer = load_normalizer(description.get("normalizer") or description["config"]["data"], folder)
    with reading(folder / VOCABULARY_FILE):
        stored = json.loads((folder / VOCABULARY_FILE).read_bytes())
        if _checksum(stored) != description["vocabulary_sha256"]:
            raise ValueError(f"its checksum is not the one in {RUN_FILE}")
    classes = WordClasses(np.array(stored["classes"], np.int32))
    return Network(config, Vocabulary(stored["words"], stored["counts"]), classes), normalizer


def mark_diverged(folder: Path) -> None:
    """Keep the run from opening as a model. It can still be resumed, which takes the mark away."""
    write_json(folder / RUN_FILE, read_description(folder) | {"diverged": True})


def best_checkpoint(folder: Path) -> int:
    if read_description(folder).get("diverged"):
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


def load_run(folder: Path, devices: int | None = None) -> NeuralModel:
    """The run's best model so far. Only JSON and arrays are read, and nothing is written."""
    chosen_devices = scoring_devices(devices)
    network, normalizer = read_network(folder)
    best = best_checkpoint(folder)
    shapes = network.weight_shapes
    size = array_bytes(shapes)
    if devices is None and 2 * size <= device_memory(chosen_devices[0]):
        chosen_devices = chosen_devices[:1]
    placement = scoring_placement(network, chosen_devices)
    on_each = array_bytes(placement.shapes_on_each(shapes))
    require_memory(chosen_devices, on_each, size, f"The model in {folder}", "Use a machine with more.")
    weights = placement.put(Checkpoints(folder).restore(best, "weights", shapes))
    model = NeuralModel(network, normalizer, weights, placement)
    model.path = folder.absolute()
    return model
