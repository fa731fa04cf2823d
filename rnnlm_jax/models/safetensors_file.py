"""A model as one safetensors file, with all that scoring needs. docs/formats.md gives the layout."""

import json
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import first_bytes, reading, replacing
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.models.mixture import Mixture
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import Trie, start_id
from rnnlm_jax.store.kinds import MODEL_FILE
from rnnlm_jax.store.manifests import require_known_version
from rnnlm_jax.text.classes import WordClasses
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import packed_normalizer, unpacked_normalizer
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

_FORMAT = f"rnnlm-jax {MODEL_FILE.name}"
_TRIE_ARRAYS = Trie._fields[:-1]
_Tensors = dict[str, np.ndarray]


def is_safetensors(path: Path) -> bool:
    # The header's length, which is under 100 MB, and then its JSON.
    return first_bytes(path, 10)[4:] == b'\0\0\0\0{"'


def write_safetensors(model: IncrementalModel | PairModel, path: Path) -> None:
    from safetensors.numpy import save

    tensors: _Tensors = {}
    manifest = {"format": _FORMAT, "version": MODEL_FILE.version, "model": _packed(model, tensors, "")}
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    manifest["crc32"] = _crc32(manifest["model"], tensors)
    with replacing(path) as scratch:
        # The library's own writing would leave a file that only its owner can read.
        scratch.write_bytes(save(tensors, {MODEL_FILE.file: json.dumps(manifest)}))


def read_safetensors(path: Path, devices: int | None = None) -> Any:
    from safetensors import SafetensorError, safe_open

    with reading(path):
        try:
            with safe_open(path, "numpy") as file:
                if MODEL_FILE.file not in (metadata := file.metadata() or {}):
                    raise UserError(
                        f"{path} was not written by rnnlm-export. For a model of transformers, give its "
                        f"folder, as hf:{path.parent}"
                    )
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise ValueError(error) from error
        require_known_version(path, MODEL_FILE, manifest := json.loads(metadata[MODEL_FILE.file]))
        if _crc32(manifest["model"], tensors) != manifest["crc32"]:
            raise ValueError("its checksum has changed")
        return _unpacked(manifest["model"], tensors, path, devices)


def _crc32(described: Any, tensors: _Tensors) -> int:
    value = zlib.crc32(json.dumps(described, sort_keys=True).encode())
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].data, value)
    return value


def _packed(model: Any, tensors: _Tensors, prefix: str) -> dict[str, Any]:
    """The model's description. Its arrays go into `tensors`, under names that begin with `prefix`."""
    if isinstance(model, Mixture):
        parts = [_packed(one.model, tensors, f"{prefix}{at}/") for at, one in enumerate(model.components)]
        return {"kind": "mixture", "weights": model.weights.tolist(), "components": parts}
    normalizer, contents = packed_normalizer(model.normalizer)
    contents["vocabulary"] = json.dumps(model.vocabulary.words, ensure_ascii=False).encode()
    own = {name: np.frombuffer(content, np.uint8) for name, content in contents.items()}
    own["counts"] = model.vocabulary.counts
    described: dict[str, Any] = {"normalizer": normalizer | {"keeps_marks": model.normalizer.keeps_marks}}
    if isinstance(model, NgramModel):
        own |= {f"trie/{name}": getattr(model.trie, name) for name in _TRIE_ARRAYS}
        described |= {"kind": "ngram", "ngrams": model.trie.sizes, "knows_end": model.knows_end}
    elif hasattr(model, "network"):
        network = model.network
        own |= {"classes": network.classes.of_word}
        _map_weights(own.setdefault, model.placement.fetch(model.weights))
        # The path of a file of classes means nothing elsewhere.
        config = asdict(replace(network.config, class_file=None))
        described |= {"kind": "network", "config": config, "empty_classes": network.empty_classes}
        if isinstance(model, PairModel):
            described |= {"source_language": model.source_normalizer.language}
        else:
            own |= {"first_state": model.first_state}
            described |= {"reads_unknown": model.unknown_input != OOV_ID, "defect": model.defect}
    else:
        raise UserError(
            f"{model.path or type(model).__name__} has no arrays that can be read. Export a network, an "
            "n-gram model, an ARPA file, or a mixture of those."
        )
    tensors |= {prefix + name: tensor for name, tensor in own.items()}
    return described | {"fingerprint": model.fingerprint()}


def _unpacked(described: dict[str, Any], tensors: _Tensors, path: Path, devices: int | None) -> Any:
    model: Any
    if described["kind"] == "mixture":
        parts = [
            _unpacked(part, _below(tensors, f"{at}/"), path, devices)
            for at, part in enumerate(described["components"])
        ]
        model = Mixture(parts, described["weights"])
        model.path = path.absolute()
        return model
    normalizer = unpacked_normalizer(described["normalizer"], lambda name: tensors[name].tobytes())
    normalizer = replace(normalizer, keeps_marks=described["normalizer"]["keeps_marks"])
    vocabulary = Vocabulary(json.loads(tensors["vocabulary"].tobytes()), tensors["counts"])
    if described["kind"] == "network":
        return _network(described, tensors, vocabulary, normalizer, path, devices)
    trie = Trie(**_below(tensors, "trie/"), sizes=tuple(described["ngrams"]))
    _require_consistent(trie, vocabulary)
    model = NgramModel(trie, vocabulary, normalizer, path.absolute(), described["fingerprint"])
    model.knows_end = described["knows_end"]
    return model


def _network(
    described: dict[str, Any],
    tensors: _Tensors,
    vocabulary: Vocabulary,
    normalizer: Normalizer,
    path: Path,
    devices: int | None,
) -> Any:
    # JAX takes seconds to import.
    from rnnlm_jax.neural.network import Network
    from rnnlm_jax.neural.storage.run_folder import placed_model

    def weights(name: str, wanted: Any) -> np.ndarray:
        if (tensors[name].shape, tensors[name].dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"{name} does not have the shape {wanted.shape}")
        return tensors[name]

    (config := ModelConfig(**described["config"])).check()
    classes = tensors["classes"].astype(np.int32)
    if classes.shape != (len(vocabulary),) or not np.isin(np.diff(classes, prepend=0), (0, 1)).all():
        raise ValueError("its words are not in the order of their classes")
    network = Network(config, vocabulary, WordClasses(classes), described["empty_classes"])
    language = described.get("source_language")
    model = placed_model(path, network, normalizer, language, lambda all: _map_weights(weights, all), devices)
    if not isinstance(model, PairModel):
        model.first_state = weights("first_state", model.first_state)
        model.unknown_input = vocabulary.unknown_id if described["reads_unknown"] else OOV_ID
        model.defect, model.stored_fingerprint = described["defect"], described["fingerprint"]
    return model


def _map_weights(function: Callable[[str, Any], Any], weights: Any) -> Any:
    """Apply it to each array and its tensor's name."""
    import jax

    return jax.tree.map_with_path(
        lambda keys, leaf: function(
            f"weights/{jax.tree_util.keystr(keys, simple=True, separator='/')}", leaf
        ),
        weights,
    )


def _below(tensors: _Tensors, prefix: str) -> _Tensors:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _require_consistent(trie: Trie, vocabulary: Vocabulary) -> None:
    """Compiled code trusts these arrays, and the file may be anyone's."""
    ends = np.cumsum(trie.sizes)
    nodes, contexts = ends[-1], ends[-1] - trie.sizes[-1]
    shapes = [(nodes,), (nodes,), (contexts,), (contexts + 1,)]
    is_whole = [(one.shape, one.dtype.str) for one in trie[:-1]] == list(
        zip(shapes, ("<i4", "<f4", "<f4", "<i4"), strict=True)
    )
    is_whole = is_whole and trie.sizes[0] == start_id(vocabulary) + 1 and min(trie.sizes) >= 0
    is_whole = is_whole and 0 <= trie.words.min() <= trie.words.max() < trie.sizes[0]
    # The children of each order's n-grams are the next order's.
    if not (
        is_whole
        and (trie.children[1:] >= trie.children[:-1]).all()
        and (trie.children[[0, *ends[:-1]]] == ends).all()
    ):
        raise ValueError("its n-grams do not form a trie")
