"""The systems that an experiment compares: the thesis's with phrases, or the second paper's with tuples."""

import json
from itertools import product
from pathlib import Path
from typing import Any

from rnnlm_jax.core.files import RESULT_FILE
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import FirstPass, decoded, phrase_stage, tuple_stage
from rnnlm_jax.experiment.given_lists import given_lists
from rnnlm_jax.experiment.language_models import LanguageModels
from rnnlm_jax.experiment.scores import perplexity_on, scores_on_test, translations
from rnnlm_jax.experiment.stages import STAGES_FOLDER, Facts, Stage, Stages
from rnnlm_jax.experiment.systems import BEST_FILE, MIXTURE, NETWORK, NGRAM, TUPLE_NETWORK, Rescorer, System
from rnnlm_jax.experiment.texts import Texts

_PAPERS_MIN_COUNTS = (3, 5)


class Comparison:
    def __init__(self, config: ExperimentConfig, texts: Texts, stages: Stages) -> None:
        self._config, self._texts, self._stages = config, texts, stages
        self._rescorer, self._lms = Rescorer(config, texts, stages), LanguageModels(config, texts, stages)
        self._network_name = "feedforward" if self._lms.has_order else "rnn"
        self._systems: dict[str, System] = {}
        self._rows: dict[str, Facts] = {}
        self._models: dict[str, Path] = {}
        self._further: set[str] = set()
        self._passes: dict[int, FirstPass] = {}
        self._sizes: Facts = dict.fromkeys(("phrase_pairs", "tuples", "patterns"))

    def run(self) -> None:
        (self._with_tuples if self._config.by_tuples else self._with_phrases)()
        texts, systems = self._texts, self._systems

        def measure(_: Path) -> Facts:
            baselines = {name: row["baseline"] for name, row in self._rows.items()}
            found = scores_on_test(systems, baselines, texts.measures("test"), self._config.seed)
            for name, row in self._rows.items():
                model = row["perplexity"] and self._models[name]
                found["systems"][name]["test_perplexity"] = model and perplexity_on(
                    model, texts.target("test")
                )
            return found

        needs = [*(system.tested for system in systems.values()), *texts.scoring("test"), self._config.seed]
        for name, figures in (scores := self._stages.run("scores", needs, measure).facts)["systems"].items():
            self._rows[name] |= figures
        self._signature = scores["signature"]

    def _with_phrases(self) -> None:
        config, smoothing = self._config, self._config.usual_smoothing
        given = config, self._texts, self._stages
        if config.decodes:
            phrases = phrase_stage(*given)
            self._sizes["phrase_pairs"] = phrases.facts["pairs"]
        for order in config.all_orders:
            if config.decodes:
                parts = {"phrases": phrases, "ngram": self._lms.ngram(order, smoothing)}
                self._passes[order] = decoded(*given, parts, order)
            else:
                self._passes[order] = given_lists(*given)
            for kind in ("ngram", "network", "mixture", "beside"):
                self._add_thesis_row(kind, order, order, smoothing)
            for other, kind in product(config.more_smoothings, ("ngram", "mixture")):
                self._add_thesis_row(kind, order, order, other)
        for steps in config.more_bptt:
            self._add_thesis_row("mixture", self._best_ngram()["order"], steps, smoothing)

    def _add_thesis_row(self, kind: str, order: int, steps: int, smoothing: str) -> None:
        """On the lists of the n-gram `order`, with the network of that many `steps`."""
        lms, is_usual = self._lms, smoothing == self._config.usual_smoothing
        lm = {"network": self._network_name, "beside": f"ngram+{self._network_name}"}.get(kind, kind)
        name = f"{lm}-{order}{f'-bptt{steps}' * (steps != order)}{f'-{smoothing}' * (not is_usual)}"
        models = {} if kind == "network" else {NGRAM: lms.ngram(order, smoothing)}
        if kind != "ngram":
            models[NETWORK] = lms.network(steps)
        if kind == "mixture":
            models = {MIXTURE: lms.mixture(models[NETWORK], models[NGRAM])}
        if kind == "beside" or steps != order or not is_usual:
            self._further.add(name)
        settings = {
            "bptt": None if kind == "ngram" else steps,
            "smoothing": None if kind == "network" else smoothing,
        }
        alone = None if kind == "beside" else next(iter(models.values()))
        self._add(name, order, models, alone, lm=lm, **settings)

    def _with_tuples(self) -> None:
        config, smoothing, order = self._config, self._config.usual_smoothing, self._config.tuples.order
        tuples = tuple_stage(config, self._texts, self._stages)
        self._sizes |= {"tuples": tuples.facts["pairs"], "patterns": tuples.facts["patterns"]}
        of_tuples = LanguageModels(config, self._texts, self._stages, tuples)
        ngram = self._lms.ngram(order, smoothing)
        parts = {"tuples": tuples, "tuple_ngram": of_tuples.ngram(order, smoothing), "ngram": ngram}
        self._passes[order] = decoded(config, self._texts, self._stages, parts, order)
        self._add(f"ngram-{order}", order, {NGRAM: ngram}, ngram, lm="ngram", smoothing=smoothing)
        kinds = (("words", self._lms, NETWORK), ("tuples", of_tuples, TUPLE_NETWORK))
        min_counts = sorted(set(config.min_counts or _PAPERS_MIN_COUNTS))
        for (units, lms, feature), least, own in product(kinds, min_counts, config.all_orders):
            name, network = f"{self._network_name}-{own}-k{least}-{units}", lms.network(own, least)
            settings = {"lm": self._network_name, "order": own, "min_count": least, "units": units}
            self._add(name, order, {NGRAM: ngram, feature: network}, network, **settings)
            if units == "tuples":
                self._further.add(name)

    def _add(
        self, name: str, lists: int, models: dict[str, Stage], model: Stage | None, **settings: Any
    ) -> None:
        """A row on the `lists` of that order. `model` is the one whose perplexity it gives."""
        self._systems[name] = system = self._rescorer.system(name, self._passes[lists], models)
        if model is not None:
            self._models[name] = model.folder
        self._rows[name] = {
            "name": name,
            "lm": None,
            "order": lists,
            **dict.fromkeys(("bptt", "smoothing", "min_count")),
            "units": "words",
            **{key: model and model.facts.get(key) for key in ("lambda", "perplexity")},
            "dev_bleu": system.tuned.facts["bleu"],
            "baseline": None if name == f"ngram-{lists}" else f"ngram-{lists}",
            "model": model and self._relative(model),
            "translations": f"{self._relative(system.tested)}/{BEST_FILE}",
        } | settings

    def _ranked(self) -> list[Facts]:
        """By dev BLEU, and then by dev perplexity."""
        return sorted(
            self._rows.values(),
            key=lambda row: (-round(row["dev_bleu"], 6), row["perplexity"] or float("inf")),
        )

    def _best_ngram(self) -> Facts:
        return next(row for row in self._ranked() if row["baseline"] is None)

    def results(self) -> Facts:
        return {
            "rows": [row for name, row in self._rows.items() if name not in self._further],
            "further_rows": [row for name, row in self._rows.items() if name in self._further],
            "best": self._ranked()[0],
            "best_ngram": self._best_ngram(),
            "best_rescored": next(row for row in self._ranked() if row["lm"] != "ngram"),
            "signature": self._signature,
            "corpus": self._texts.statistics(),
            "dropped": self._texts.dropped,
            **self._sizes,
            "stages": self._stages.timings,
        }

    def translations_of(self, fields: Facts) -> tuple[list[str], list[str]]:
        """The best rescored system's, before and after."""
        row = fields["best_rescored"]
        return translations(self._systems[row["baseline"]]), translations(self._systems[row["name"]])

    def mixing_curves(self) -> Facts:
        names = (name for name, row in self._rows.items() if row["lm"] == "mixture")
        return {name: json.loads((self._models[name] / RESULT_FILE).read_bytes())["curve"] for name in names}

    def translators(self) -> Facts:
        """What a `Translator` needs of the best system and of the `others`; nothing after given lists."""

        def described(name: str) -> Facts:
            system = self._systems[name]
            stages = system.first_pass.parts | {
                "first_weights": system.first_pass.tuned,
                "weights": system.tuned,
            }
            models = {feature: self._relative(stage) for feature, stage in system.models.items()}
            return {"name": name, "models": models} | {
                key: self._relative(stage) for key, stage in stages.items()
            }

        best, *others = (described(row["name"]) for row in self._ranked())
        return best | {"others": others} if self._config.decodes else {}

    def _relative(self, stage: Stage) -> str:
        return f"{STAGES_FOLDER}/{stage.folder.name}"
