"""All that is known of earlier formats. A manifest is brought up to date as it is read, and no file changes.

A step takes a folder and its manifest of version n, and changes the manifest into one of version n + 1. A
version needs no step if it only added fields whose defaults are what earlier releases did.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.store.checksums import checksum, crc32
from rnnlm_jax.store.kinds import (
    CHECKPOINT,
    EXPERIMENT,
    JOB,
    NGRAM,
    RESULT,
    RUN,
    STAGE,
    SWEEP,
    VOCABULARY_FILE,
    Kind,
)

Manifest = dict[str, Any]

# A stage's hash leaves out any setting at its default, so that a new one outdates no stage. These are
# in the hashes of stored stages even then. They are listed by the prefix of their keys.
ALWAYS_HASHED = {
    "": "train lowercase tokenize ignore_punctuation objective features fixed nonnegative restarts "
    "max_rounds seed",
    "data.": "train valid test corpus encoding lowercase tokenize min_count max_vocabulary",
    "model.": "name hidden classes class_mass state embedding layers order direction class_file "
    "learn_classes maxent_size maxent_order",
    "train.": "bptt window streams dropout input_dropout schedule min_improvement patience max_epochs "
    "max_steps checkpoint_seconds fast word_layer precision",
    "optimizer.": "name rate input_rate output_rate clip weight_decay options maxent_rate",
    "ngram.": "order smoothing",
    "align.": "ibm1 ibm2 hmm file",
    "phrases.": "max_length smoothing table reordering_table",
    "tuples.": "order max_pattern min_share classes tags",
    "decoder.": "beam distortion_limit options",
    "attention.": "hidden layers max_epochs max_steps max_length",
}
# What has joined the settings in the name of a sweep's job, with today's first.
JOB_NAME_JOINERS = "+,"

# For a result.json that names no command: the fields that identify each command, and the files it may write.
_UNNAMED_RESULTS = {
    "ngram": ("ngrams", ["trie-*/*.npy"]),
    "mix": ("components", ["lambda.png"]),
    "eval": ("log10_prob", ["sentences.txt", "words.jsonl"]),
    "rescore": ("features_added", ["nbest.txt", "best.txt", "first.txt", "graphs/[0-9]*.wg", "thot/*"]),
    "tune": ("tuned", ["weights.json", "progress.png"]),
    "metrics": ("intervals", []),
    "sample": ("temperature", []),
    "export": ("binary", ["model.rnnlm"]),
    "translate": ("system", ["nbest.txt", "best.txt", "static.txt", "graphs/[0-9]*.wg"]),
    "report": ("cautions", ["report.html", "runs.csv"]),
    "bench": ("vocabulary_size rows", ["throughput.csv", "throughput.tex", "scaling.png", "step.hlo.txt"]),
}


def migrated(folder: Path, kind: Kind, manifest: Manifest) -> Manifest:
    if kind == RESULT and "command" not in manifest:
        _name_command(folder, manifest)
    if kind == JOB:
        _without_looped(manifest["settings"], "train.word_layer")
    for version in range(manifest.get("version", 1), kind.version):
        if step := _STEPS.get((kind, version)):
            step(folder, manifest)
    return manifest | {"version": kind.version}


def _name_command(folder: Path, result: Manifest) -> None:
    for command, (fields, patterns) in _UNNAMED_RESULTS.items():
        if result.keys() >= set(fields.split()):
            files = [
                file.relative_to(folder).as_posix() for pattern in patterns for file in folder.glob(pattern)
            ]
            return result.update(command=command, files=files)
    result.setdefault("devices", 1)


def _run_2_to_3(_: Path, run: Manifest) -> None:
    run["normalizer"] = {key: run["config"]["data"][key] for key in ("lowercase", "tokenize")}


def _without_canonical_text(_: Path, model: Manifest) -> None:
    model["normalizer"]["canonical"] = False


def _run_4_to_5(folder: Path, run: Manifest) -> None:
    _without_canonical_text(folder, run)
    # Any ids or columns in its texts were read as words.
    run["config"]["data"]["verbatim"] = True


def _run_5_to_6(folder: Path, run: Manifest) -> None:
    config = run["config"]
    # What a run is too old to record was off, and not left open.
    config["model"] = {"learn_classes": False, "class_cost": 0.0} | config["model"]
    config["train"] = _without_looped({"warmup_steps": 0} | config["train"], "word_layer")
    is_whole = False
    with suppress(OSError, ValueError):
        vocabulary = json.dumps(json.loads((folder / VOCABULARY_FILE).read_bytes()), sort_keys=True)
        is_whole = _sha256(vocabulary.encode()) == run["vocabulary_sha256"]
    run["checksums"] = _normalizer_checksums(folder, run) | _checksum_if(is_whole, folder, VOCABULARY_FILE)


def _checkpoint_1_to_2(_: Path, record: Manifest) -> None:
    trees = record.pop("crc32")
    record["trees"] = {"carry" if tree == "momentum" else tree: tree for tree in trees}
    record["checksums"] = {
        f"{tree}/{file}": {"crc32": value} for tree, files in trees.items() for file, value in files.items()
    }


def _ngram_3_to_4(folder: Path, model: Manifest) -> None:
    """The fingerprint stood for the checksums of the words, and of the arrays without their headers."""
    normalizer = model["normalizer"]
    models = normalizer.get("sha256", {})
    model["checksums"] = _normalizer_checksums(folder, model)
    found = {}
    for name in ("words", "log10_probs", "backoffs", "children"):
        file = f"trie-{int(model['fingerprint'][:16], 16):016x}/{name}.npy"
        found[name] = -1
        with suppress(OSError, ValueError):
            found[name] = crc32(folder / file, np.lib.format.open_memmap(folder / file, "r").offset)
        is_whole = found[name] >= 0 and model.get("crc32", found)[name] == found[name]
        model["checksums"] |= _checksum_if(is_whole, folder, file)
    # The fingerprint of subwords needs SentencePiece.
    if "subwords.model" not in models and all(entry["size"] >= 0 for entry in model["checksums"].values()):
        described = [model["words"], normalizer["lowercase"], normalizer["tokenize"], list(found.values())]
        described += filter(None, [normalizer.get("language"), *models.values()])
        if _sha256(json.dumps(described).encode()) != model["fingerprint"]:
            raise ValueError(f"its words, or the arrays in {Path(file).parent}, do not match its fingerprint")


def _experiment_2_to_3(_: Path, experiment: Manifest) -> None:
    for config in filter(None, (experiment["config"], experiment.get("pending"))):
        # Raw text was scored with 13a under the default, which was none.
        if config["data"]["tokenize"] == "moses" and config["metrics"]["tokenize"] == "none":
            config["metrics"]["tokenize"] = "auto"
    if experiment["system"]:
        experiment["system"]["canonical"] = False


def _experiment_3_to_4(_: Path, experiment: Manifest) -> None:
    for config in filter(None, (experiment["config"], experiment.get("pending"))):
        _without_looped(config["train"], "word_layer")
    if experiment["system"]:
        experiment["system"] = {"canonical": True, "others": []} | experiment["system"]


def _experiment_4_to_5(_: Path, experiment: Manifest) -> None:
    for config in filter(None, (experiment["config"], experiment.get("pending"))):
        config["attention"] = {"models": []}


def _experiment_5_to_6(_: Path, experiment: Manifest) -> None:
    for config in filter(None, (experiment["config"], experiment.get("pending"))):
        if config["attention"]["models"]:
            config["attention"]["beam"] = None
    if best := experiment["system"]:
        for system in (best, *best["others"]):
            system["search_weights"] = None


def _stage_3_to_4(folder: Path, stage: Manifest) -> None:
    stage.setdefault("revision", 1)
    if folder.match("network-*-tuples"):
        # They counted one revision more than the networks of words.
        stage["revision"] -= 1
    # Only a finished stage had sizes.
    if "sizes" in stage:
        stage["checksums"] = {file: {"size": size} for file, size in stage.pop("sizes").items()}
        for file, value in stage.pop("crc32", {}).items():
            stage["checksums"][file]["crc32"] = value
        stage["output"] = {
            "weight" if name == "lambda" else name: v for name, v in stage.pop("facts").items()
        }


def _sweep_1_to_2(_: Path, sweep: Manifest) -> None:
    sweep.setdefault("command", "train")
    _without_looped(sweep["keys"], "train.word_layer")


def _without_looped(settings: dict[str, Any], key: str) -> dict[str, Any]:
    if "looped" in settings.get(key, ""):
        settings[key] = ",".join(dict.fromkeys(settings[key].replace("looped", "auto").split(",")))
    return settings


def _normalizer_checksums(folder: Path, model: Manifest) -> dict[str, Any]:
    hashes = model["normalizer"].pop("sha256", {})
    model["normalizer"] = {"language": None, "models": list(hashes)} | model["normalizer"]
    checksums: dict[str, Any] = {}
    for name, recorded in hashes.items():
        is_whole = (folder / name).is_file() and _sha256((folder / name).read_bytes()) == recorded
        checksums |= _checksum_if(is_whole, folder, name)
    return checksums


def _checksum_if(is_whole: bool, folder: Path, name: str) -> dict[str, Any]:
    """Today's checksum of a file that has passed its earlier check, or one that nothing matches."""
    return {name: checksum(folder / name) if is_whole else {"size": -1}}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


_STEPS: dict[tuple[Kind, int], Callable[[Path, Manifest], None]] = {
    (RUN, 2): _run_2_to_3,
    (RUN, 4): _run_4_to_5,
    (RUN, 5): _run_5_to_6,
    (CHECKPOINT, 1): _checkpoint_1_to_2,
    (NGRAM, 2): _without_canonical_text,
    (NGRAM, 3): _ngram_3_to_4,
    (EXPERIMENT, 2): _experiment_2_to_3,
    (EXPERIMENT, 3): _experiment_3_to_4,
    (EXPERIMENT, 4): _experiment_4_to_5,
    (EXPERIMENT, 5): _experiment_5_to_6,
    (STAGE, 3): _stage_3_to_4,
    (SWEEP, 1): _sweep_1_to_2,
}
