"""Every system's figures on the test text, with confidence intervals, and significance for BLEU."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.files import write_lines
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.inputs import References
from rnnlm_jax.experiment.perplexities import totals_on
from rnnlm_jax.experiment.stages import Stages, stage
from rnnlm_jax.experiment.systems import PRETRAINED, System
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.lm.protocols import PairScorer
from rnnlm_jax.metrics.measures import USUAL_NAMES, Measures
from rnnlm_jax.metrics.significance import interval, p_value, resampled_scores
from rnnlm_jax.models.pretrained import AnyPretrained
from rnnlm_jax.models.scoring import evaluate
from rnnlm_jax.text.encoded_lines import count_words

WITH_INTERVALS = ("bleu", "nist", "meteor")


@dataclass(frozen=True)
class TestedSystems:
    systems: Sequence[System]
    baselines: dict[str, str]  # by name
    pretrained: dict[Path, AnyPretrained]  # by their stages' folders
    per_word: bool  # the models differ in units, so their perplexities are also given per word

    @property
    def identity(self) -> list[object]:
        return [system.tested for system in self.systems]


@dataclass(frozen=True)
class Scores:
    systems: dict[
        str, dict[str, Any]
    ]  # by name, the fields of its row in result.json that need the test text
    signature: str


@stage("scores")
def score_on_test(out: Path, tested: TestedSystems, references: References, seed: int) -> Scores:
    texts = references.texts
    scores = _translation_scores(tested, texts.measures("test"), seed)
    for system in tested.systems:
        own, totals = scores.systems[system.name], None
        if system.reported and system.figures.perplexity:
            totals = totals_on(system.reported.folder, texts.target("test"))
        own["test_perplexity"] = totals and totals.perplexity
        if tested.per_word:
            given = texts.given_references("test")[0]
            if PRETRAINED in system.models:
                model = tested.pretrained[system.models[PRETRAINED].folder]
                # A translation model's perplexity would not compare.
                totals = None if isinstance(model, PairScorer) else evaluate(model, given)
            own["test_word_perplexity"] = (
                totals and replace(totals, words=count_words("\n".join(given))).word_perplexity
            )
    return scores


def write_test_files(stages: Stages, config: ExperimentConfig, texts: Texts) -> list[str]:
    """The test texts, where the user has no files of just those lines. Returns the references' paths."""
    if not (texts.is_raw or config.is_one_file(config.parallel.test or "") or "test" in texts.held_out):
        return []
    references = texts.given_references("test") if texts.is_raw else list(map(list, texts.references["test"]))
    files = {
        f"reference{f'.{number}' if number else ''}.txt": lines for number, lines in enumerate(references)
    }
    written = _write_files(
        stages, files | ({"source.txt": texts.as_given("test", 0)} if config.decodes else {})
    )
    return [f"{written.relative_path}/{name}" for name in files]


@stage("text-test")
def _write_files(out: Path, files: dict[str, list[str]]) -> None:
    for name, lines in files.items():
        write_lines(out / name, lines)


def _translation_scores(tested: TestedSystems, measures: Measures, seed: int) -> Scores:
    """Each system's metrics, with its gain and p-value against its baseline."""
    # Systems mostly agree, so each translation is measured once.
    distinct: dict[tuple[int, str], int] = {}
    rows = {
        system.name: [distinct.setdefault(pair, len(distinct)) for pair in enumerate(system.translations())]
        for system in tested.systems
    }
    sentences, texts = np.array([sentence for sentence, _ in distinct]), [text for _, text in distinct]
    scores: dict[str, dict[str, Any]] = {name: {} for name in rows}
    resampled = {}
    for metric in USUAL_NAMES:
        measure = measures[metric]
        statistics = measure.statistics(sentences, texts)
        for name, system_rows in rows.items():
            scores[name][f"test_{metric}"] = float(measure.score(statistics[system_rows].sum(axis=0)))
        if metric in WITH_INTERVALS:
            by_system = resampled_scores(measure, [statistics[own] for own in rows.values()], seed)
            for name, own_scores in zip(rows, by_system, strict=True):
                resampled[metric, name] = own_scores
                scores[name][f"test_{metric}_interval"] = interval(own_scores)
    for name, figures in scores.items():
        figures |= {"gain": None, "p_value": None}
        if baseline := tested.baselines.get(name):
            gain = figures["test_bleu"] - scores[baseline]["test_bleu"]
            figures |= {
                "gain": gain,
                "p_value": p_value(gain, resampled["bleu", name] - resampled["bleu", baseline]),
            }
    return Scores(scores, measures["bleu"].signature)
