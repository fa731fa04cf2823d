"""Deciding whether an experiment may take the place of the one that its folder holds."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.keys import flattened
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.description import stored_experiment
from rnnlm_jax.experiment.inputs import TargetText
from rnnlm_jax.experiment.stages import STAGES_FOLDER, Stages
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.store.checksums import contents_hash, digest
from rnnlm_jax.store.migrations import Manifest
from rnnlm_jax.store.output import would_be_lost
from rnnlm_jax.text.tasks import CORPORA
from rnnlm_jax.training.automatic import with_schedule

# A longer list adds rows, and changes none.
_ADDING_ROWS = ("orders", "min_counts", "more_bptt", "more_smoothings", "lm")
# These add a row or columns, where there were none.
_ADDED_SECTIONS = {"attention.": "attention.models", "attention.beam": "attention.beam", "news.": "news.dev"}
# These name the corpus, which is compared by its contents, or only allow an input.
_NOT_COMPARED = ("data.corpus", "data.encoding", "data.field", "data.verbatim", "data.max_oov", "parallel.")


def inputs_digest(texts: Texts, files: Iterable[Path], fingerprints: Iterable[str]) -> str:
    """Of the texts' words, the other `files`' contents, and the `fingerprints` of given models."""
    parts = [*texts.sides.values(), *texts.references.values(), filter(None, texts.tags.values())]
    return digest(
        [[side.fingerprint for part in parts for side in part], [*map(contents_hash, files), *fingerprints]]
    )


def require_replaceable(
    earlier: Manifest, config: ExperimentConfig, texts: Texts, stages: Stages, same_inputs: bool, resume: bool
) -> None:
    """Refuse to replace a finished experiment by another. With `resume`, rows may be added to it."""
    before, pending = stored_experiment(stages.folder, finished=True), stored_experiment(stages.folder)
    # A rerun that was stopped had been allowed.
    if earlier.get("pending") and resume and not any(_differences(pending, config, texts, resume)):
        return
    if earlier["system"] is not None:
        differing = [*_differences(before, config, texts, resume), *([] if same_inputs else ["its inputs"])]
        if differing:
            raise would_be_lost(stages.folder, f"differs in {', '.join(differing)}")
    _require_same_corpus(before, config, texts, stages)


def _differences(
    before: ExperimentConfig, now: ExperimentConfig, texts: Texts, resume: bool
) -> Iterator[str]:
    def settings(config: ExperimentConfig) -> dict[str, Any]:
        found = dict(flattened(asdict(replace(config, train=with_schedule(config.train))))) | {
            "orders": config.all_orders
        }
        # What is left open counts as what it came to.
        found |= {"metrics.lowercase": bool(config.metrics.lowercase)}
        found |= {"model.learn_classes": bool(config.model.learn_classes)}
        if config.metrics.tokenize == "auto" and not texts.is_raw:
            found["metrics.tokenize"] = texts.metrics.tokenize
        return {
            key: _without_paths(value) for key, value in found.items() if not key.startswith(_NOT_COMPARED)
        }

    old, new = settings(before), settings(now)
    for key in old | new:
        adds = resume and key in _ADDING_ROWS and set(old[key] or ()) <= set(new[key] or ())
        adds |= resume and key == "write_tables" and not old[key]
        adds |= any(
            key.startswith(section) and not old[needed] for section, needed in _ADDED_SECTIONS.items()
        )
        if old.get(key) != new.get(key) and not adds:
            yield key


def _without_paths(value: Any) -> Any:
    """Files may move, and are compared by their contents."""
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return "a file" if isinstance(value, str) and Path(value).is_absolute() else value


class _ParallelCorpus(NamedTuple):
    text: str | None  # the training files' path, or the corpus's name
    source: str | None
    target: str | None


def _corpus_of(config: ExperimentConfig) -> _ParallelCorpus:
    named = None if config.parallel.train else CORPORA.get(config.data.corpus or "")
    if named is None:
        return _ParallelCorpus(
            config.parallel.train or config.data.corpus, config.source or None, config.target or None
        )
    return _ParallelCorpus(config.data.corpus, config.source or named.source, config.target or named.target)


def _require_same_corpus(
    earlier: ExperimentConfig, config: ExperimentConfig, texts: Texts, stages: Stages
) -> None:
    """Refuse to replace an experiment on another corpus. The same path or the same text counts as one."""
    before, now = _corpus_of(earlier), _corpus_of(config)
    same_text = before.text == now.text or stages.has("text-train", [TargetText(texts, "train")])
    languages = ((before.source, now.source), (before.target, now.target))
    same_languages = all(old == new or None in (old, new) for old, new in languages)
    if (stages.folder / STAGES_FOLDER).exists() and not (same_text and same_languages):
        old, new = (
            f"{text} ({source or 'given lists'} to {target})" for text, source, target in (before, now)
        )
        raise UserError(
            f"{stages.folder} holds an experiment on {old}, which one on {new} would replace. To go on with "
            "it, add resume=true; for this corpus, give another out=, or overwrite=true."
        )
