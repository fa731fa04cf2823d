"""An experiment's systems side by side: their rows of result.json, and which is best."""

import math
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rnnlm_jax.experiment.command_line import command_line
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import FirstPass
from rnnlm_jax.experiment.inputs import References
from rnnlm_jax.experiment.language_models import LanguageModels, truecaser_stage
from rnnlm_jax.experiment.perplexities import Figures, vocabulary_cautions
from rnnlm_jax.experiment.results_page import Changed
from rnnlm_jax.experiment.scores import TestedSystems, score_on_test, write_test_files
from rnnlm_jax.experiment.stages import Stage, Stages
from rnnlm_jax.experiment.systems import (
    BEST_FILE,
    MIXTURE,
    NGRAM,
    PRETRAINED,
    TRANSLATION,
    ListScorer,
    Row,
    SecondPass,
    System,
    rescored_system,
)
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.experiment.what_was_run import describe_network
from rnnlm_jax.store.kinds import RESULT
from rnnlm_jax.store.manifests import read_manifest
from rnnlm_jax.store.migrations import Manifest

_NEWS_FIELDS = ("dev_bleu", "test_bleu", "test_bleu_interval", "gain", "p_value", "translations")


class Comparison:
    def __init__(self, stages: Stages, config: ExperimentConfig, texts: Texts, lms: LanguageModels) -> None:
        self.stages, self.config, self.texts = stages, config, texts
        self.scorer = ListScorer(stages, texts, References(texts, "dev").objective(config.tuning()))
        self._lms = lms
        self._systems: dict[str, System] = {}

    def __iter__(self) -> Iterator[System]:
        return iter(self._systems.values())

    def on(self, stages: Stages, texts: Texts) -> "Comparison":
        """An empty one, for the same models on other texts."""
        other = Comparison(stages, self.config, texts, self._lms)
        other.scorer.pretrained = self.scorer.pretrained
        return other

    def add(
        self,
        row: Row,
        lists: FirstPass,
        models: dict[str, Stage[Figures]],
        second_pass: SecondPass | None = None,
    ) -> System:
        """Rescore the `lists`, and any of a `second_pass`, with the `models`, by their features' names."""
        if self.config.network is not None:
            row = replace(row, bptt=None)
        if self._lms.has_subwords and row.lm not in ("ngram", TRANSLATION) and PRETRAINED not in models:
            row = replace(row, units="subwords")
        name = row.name(self.config.usual_smoothing)
        self._systems[name] = rescored_system(
            self.scorer, name, row, lists, models, self.config.tuning(), second_pass
        )
        return self._systems[name]

    def _ranked(self) -> list[System]:
        """From the highest dev BLEU down. Ties go to the lower dev perplexity.

        Those with a pretrained model are left out, since the experiment's folder could not translate alone.
        """
        own = (system for system in self._systems.values() if PRETRAINED not in system.models)
        return sorted(
            own, key=lambda one: (-round(one.tuned.output.bleu, 6), one.figures.perplexity or math.inf)
        )

    def best_ngram(self) -> System:
        return next(system for system in self._ranked() if self.baseline_of(system) is None)

    def best_rescored(self) -> System:
        """Of those that have only language models."""
        return next(system for system in self._ranked() if system.row.lm not in ("ngram", TRANSLATION))

    def baseline_of(self, system: System) -> System | None:
        """The system with the n-gram of the first pass, on the same lists."""
        name = f"ngram-{self.config.tuples.order if self.config.by_tuples else system.row.order}"
        return None if name == system.name else self._systems[name]

    def _rows(self) -> tuple[dict[str, dict[str, Any]], str]:
        """Score every system on test. Returns the rows by name, and BLEU's signature."""
        baselines = {one.name: baseline.name for one in self if (baseline := self.baseline_of(one))}
        per_word = self._lms.has_subwords or bool(self.config.lm)
        tested = TestedSystems(list(self), baselines, self.scorer.pretrained, per_word)
        scores = score_on_test(self.stages, tested, References(self.texts, "test"), self.config.seed).output
        rows = {
            one.name: self._fields(one, baselines.get(one.name)) | scores.systems[one.name] for one in self
        }
        return rows, scores.signature

    def results(self, news: "Comparison | None") -> dict[str, Any]:
        """The fields of result.json."""
        texts, systems = self.texts, list(self)
        test_files = write_test_files(self.stages, self.config, texts)
        rows, signature = self._rows()
        for name, row in news._rows()[0].items() if news else ():
            rows[name] |= {f"news_{key.removeprefix('test_')}": row[key] for key in _NEWS_FIELDS}
        main = [one.name for one in systems if self._is_main(one)]
        models = systems[0].first_pass.models.stages
        sizes: dict[str, Any] = {role: made.output for role, made in models.items()}
        return {
            "rows": [rows[name] for name in main],
            "further_rows": [row for name, row in rows.items() if name not in main],
            "best": rows[self._ranked()[0].name],
            "best_ngram": rows[self.best_ngram().name],
            "best_rescored": rows[self.best_rescored().name],
            "signature": signature,
            "corpus": texts.statistics(),
            "dropped": texts.dropped,
            "held_out": texts.held_out,
            **({"references": test_files} if test_files else {}),
            "phrase_pairs": sizes["phrases"].pairs if "phrases" in sizes else None,
            "tuples": sizes["tuples"].pairs if "tuples" in sizes else None,
            "patterns": sizes["tuples"].patterns if "tuples" in sizes else None,
            "stages": [timing._asdict() for timing in self.stages.timings],
            "networks": list(map(describe_network, self._networks())),
            "command_line": command_line(self.config),
            "cautions": self._cautions(),
        }

    def _is_main(self, system: System) -> bool:
        if system.row.lm == TRANSLATION:
            return True
        if system.row.min_count:
            return system.row.units == "words"
        return len(system.models) == 1 and system.name == f"{system.row.lm}-{system.row.order}"

    def _fields(self, system: System, baseline: str | None) -> dict[str, Any]:
        model = system.reported.relative_path if system.reported else None
        if PRETRAINED in system.models:
            model = self.scorer.pretrained[system.models[PRETRAINED].folder].source
        return {
            "name": system.name,
            **asdict(system.row),
            "lambda": system.figures.weight,
            "perplexity": system.figures.perplexity,
            "dev_bleu": system.tuned.output.bleu,
            "baseline": baseline,
            "model": model,
            "translations": f"{system.tested.relative_path}/{BEST_FILE}",
        }

    def _networks(self) -> list[Path]:
        names = (timing.stage for timing in self.stages.timings)
        return [
            self.stages.folder_of(name)
            for name in names
            if re.fullmatch(r"network-(given|\d.*)|attention-.*", name)
        ]

    def _cautions(self) -> list[str]:
        if self._lms.has_subwords:
            return [
                "The networks' and mixtures' perplexities are per subword, and the n-grams' per word. "
                "Compare them by the test perplexity per word."
            ]
        if self.config.network is None:
            return []
        ngram = self.best_ngram().models[NGRAM]
        return vocabulary_cautions(self._networks()[0], ngram.folder, self.texts.target("dev"))

    def changed_translations(self) -> Changed:
        """Of the best system that is more than an n-gram."""
        best = next(system for system in self._ranked() if system.row.lm != "ngram")
        baseline = self.baseline_of(best) or best
        return Changed(baseline.name, best.name, baseline.translations(), best.translations())

    def mixing_curves(self) -> dict[str, list[list[float]]]:
        """Each mixture's dev perplexity as a function of λ, under its row's name."""
        mixtures = (system for system in self._systems.values() if MIXTURE in system.models)
        return {one.name: read_manifest(one.models[MIXTURE].folder, RESULT)["curve"] for one in mixtures}

    def translators(self) -> Manifest:
        """The stages from which a `Translator` opens the best system, with the rest under `others`.

        It is empty if the lists came from the user's decoder.
        """
        if not self.config.decodes:
            return {}
        best, *others = (system.stage_paths() for system in self._ranked())
        truecasers = truecaser_stage(self.stages, self.texts)
        return best | {
            "others": others,
            "canonical": True,
            "truecasers": truecasers and truecasers.relative_path,
        }
