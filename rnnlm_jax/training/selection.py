"""Choosing the best of several runs, by validation figures alone. Reports and `lm=SWEEP` share this rule.

Only JSON is read, and nothing is remembered, so a sweep may move, grow or still be running.
"""

import json
import logging
import math
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import reading
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.store.kinds import EXPERIMENT, JOB, NGRAM, RESULT, RUN, SWEEP, VOCABULARY_FILE
from rnnlm_jax.store.manifests import holds, read_manifest

log = logging.getLogger(__name__)

# By the name that reports give it.
DESCRIPTIONS = {"network": RUN, "ngram": NGRAM, "experiment": EXPERIMENT}
BLEU, PSEUDO_PERPLEXITY = "bleu", "pseudo_perplexity"


class Outcome(NamedTuple):
    """A finished run's figure on the validation text."""

    kind: str  # a key of DESCRIPTIONS
    measure: str  # perplexity, pseudo_perplexity or bleu
    value: float | None  # None if there was no validation text
    basis: str  # a digest of what must be the same for two values to compare


def run_folders(folder: Path) -> list[Path]:
    """The training runs and the jobs at or below `folder`, each once, however many links lead to it."""
    found = []
    seen = set()
    for directory, subfolders, files in os.walk(folder, followlinks=True):
        path = Path(directory)
        is_run = RUN.file in files or JOB.file in files
        subfolders.sort()
        if path.resolve() in seen or is_run:
            subfolders.clear()
        if is_run and path.resolve() not in seen:
            found.append(path)
        seen.add(path.resolve())
    return found


def kind_of(folder: Path) -> str | None:
    """None for a job that has not begun."""
    return next((name for name, kind in DESCRIPTIONS.items() if holds(folder, kind)), None)


def read_outcome(folder: Path) -> Outcome | None:
    """None if the run failed or has not finished. A damaged one raises a `UserError`."""
    kind = kind_of(folder)
    if holds(folder, JOB):
        state = read_manifest(folder, JOB)["state"]
        # Only training removes its earlier result when it starts again under other settings.
        if state == "failed" or (state != "finished" and kind != "network"):
            return None
    if kind is None or not holds(folder, RESULT):
        return None
    result = read_manifest(folder, RESULT)
    basis = _basis(folder, kind)
    with reading(folder / RESULT.file):
        if kind == "experiment":
            references = [text for text in result["corpus"] if text["part"] == "dev"][-1]
            basis += [references[key] for key in ("language", "sentences", "words")]
            return Outcome(kind, BLEU, float(result["best"]["dev_bleu"]), digest(basis))
        if kind == "ngram" and "valid" not in result:
            return Outcome(kind, "perplexity", None, digest(basis))
        valid = result["valid"]
        measure = PSEUDO_PERPLEXITY if PSEUDO_PERPLEXITY in valid else "perplexity"
        return Outcome(kind, measure, float(valid[measure]), digest([*basis, valid["tokens"]]))


def _basis(folder: Path, kind: str) -> list[Any]:
    """The validation text and, since unknown words are left out of a perplexity, the vocabulary."""
    description = read_manifest(folder, DESCRIPTIONS[kind])
    if kind == "network":
        with reading(folder / VOCABULARY_FILE):
            words = sorted(json.loads((folder / VOCABULARY_FILE).read_bytes())["words"])
        with reading(folder / RUN.file):
            return [description["texts"]["valid"], words]
    with reading(folder / DESCRIPTIONS[kind].file):
        config = description["config"]
        data = config["data"]
        text = [data[key] for key in ("corpus", "lowercase", "tokenize")]
        if kind == "ngram":
            # Without either, the validation text is held out of the training text.
            return [*text, data["valid"] or data["corpus"] or data["train"], sorted(description["words"])]
        return [*text, config["parallel"]["dev"], config["more_refs"]["dev"], config["metrics"]]


def _contenders(outcomes: Mapping[Path, Outcome]) -> dict[Path, Outcome]:
    """A pseudo-perplexity competes only with its like."""
    true = {path: outcome for path, outcome in outcomes.items() if outcome.measure != PSEUDO_PERPLEXITY}
    return true or dict(outcomes)


def why_incomparable(outcomes: Mapping[Path, Outcome]) -> str | None:
    """A sentence on why these runs cannot be ranked, or None if they can."""
    contenders = _contenders(outcomes).values()
    if len({outcome.kind for outcome in contenders}) > 1:
        return "The runs are of different kinds, so they are not ranked."
    if any(outcome.value is None for outcome in contenders):
        return "Not all runs have a validation text (data.valid=), so they are not ranked."
    if len({outcome.basis for outcome in contenders}) <= 1:
        return None
    if any(outcome.measure == BLEU for outcome in contenders):
        return "The runs differ in dev references or in how they are scored, so their BLEU does not compare."
    return "The runs differ in validation text or vocabulary, so their perplexities do not compare."


def best_of(outcomes: Mapping[Path, Outcome]) -> Path | None:
    """The run with the lowest perplexity or the highest BLEU, if they compare. The first path wins a tie."""
    if why_incomparable(outcomes):
        return None
    ranked = [
        (-outcome.value if outcome.measure == BLEU else outcome.value, path)
        for path, outcome in _contenders(outcomes).items()
        if outcome.value is not None and math.isfinite(outcome.value)
    ]
    return min(ranked)[1] if ranked else None


def model_in(path: Path, announce: bool = False) -> Path:
    """A sweep's best run, or any other `path` as it is."""
    sweep = path.parent if path.name == SWEEP.file else path
    if not holds(sweep, SWEEP):
        return path
    folders = run_folders(sweep)
    outcomes = {}
    for folder in folders:
        with suppress(UserError):
            if outcome := read_outcome(folder):
                outcomes[folder] = outcome
    if reason := why_incomparable(outcomes):
        raise UserError(
            f"The sweep {sweep} has no best run. {reason} Give one run's folder, such as {min(outcomes)}"
        )
    best = best_of(outcomes)
    if best is None:
        raise UserError(
            f"No run of the sweep {sweep} has finished with a usable result. Wait for one, or go on with the "
            "sweep: add resume=true to its command."
        )
    if outcomes[best].kind == "experiment":
        raise UserError(
            f"{sweep} is a sweep of experiments, not of models. Its best is {best}: give a model from the "
            "stages of that one."
        )
    if announce:
        log.info(f"Best run of the sweep: {best}")
        if left_out := len(folders) - len(_contenders(outcomes)):
            warn(
                f"{left_out} of the {len(folders)} runs in {sweep} are unfinished, failed, damaged or "
                f"bidirectional. Taking the best of the others: {best.name}"
            )
    return best
