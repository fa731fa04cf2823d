"""The systems that an experiment compares: those of Peris (2014), or with tuples Khalilov et al. (2008)."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path

from rnnlm_jax.core.files import RESULT_FILE, write_lines
from rnnlm_jax.experiment.command_line import command_line
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import FirstPass, phrase_stage, run_first_pass, tuple_stage
from rnnlm_jax.experiment.given_lists import given_lists
from rnnlm_jax.experiment.language_models import LanguageModels, truecaser_stage
from rnnlm_jax.experiment.perplexities import totals_on, vocabulary_cautions
from rnnlm_jax.experiment.scores import scores_on_test, translations
from rnnlm_jax.experiment.stages import STAGES_FOLDER, Facts, Stage, Stages
from rnnlm_jax.experiment.systems import (
    BEST_FILE,
    MIXTURE,
    NETWORK,
    NGRAM,
    PRETRAINED,
    TUPLE_NETWORK,
    Rescorer,
    System,
)
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.experiment.what_was_run import describe_network
from rnnlm_jax.models.pretrained import PretrainedModel
from rnnlm_jax.models.scoring import evaluate
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.text.encoded_lines import count_words

_PAPERS_MIN_COUNTS = (3, 5)


@dataclass(frozen=True)
class _Settings:
    """The columns of a row of result.json that say which model rescored the lists."""

    lm: str
    order: int
    bptt: int | None = None
    smoothing: str | None = None
    min_count: int | None = None
    units: str = "words"


class Comparison:
    """Builds each system, and keeps a row of result.json for it under its name."""

    def __init__(
        self,
        config: ExperimentConfig,
        texts: Texts,
        stages: Stages,
        given: NeuralModel | None = None,
        pretrained: Sequence[PretrainedModel] = (),
    ) -> None:
        self._pretrained = {
            f"ngram+pretrained{number if pretrained[1:] else ''}": model
            for number, model in enumerate(pretrained, 1)
        }
        self._config, self._texts, self._stages = config, texts, stages
        self._rescorer = Rescorer(config, texts, stages)
        self._lms = LanguageModels(config, texts, stages, given=given)
        self._network_name = "feedforward" if self._lms.has_order else "rnn"
        self._first_passes: dict[int, FirstPass] = {}  # by the order of the decoder's n-gram
        self._systems: dict[str, System] = {}
        self._networks: dict[str, Stage] = {}  # by their stages' names
        self._rows: dict[str, Facts] = {}
        self._model_folders: dict[str, Path] = {}  # of the rows that have one model to report on
        self._further_names: set[str] = set()  # of the rows that go into `further_rows`
        self._table_sizes: Facts = dict.fromkeys(("phrase_pairs", "tuples", "patterns"))

    def run(self) -> None:
        if self._config.by_tuples:
            self._add_tuple_systems()
        else:
            self._add_phrase_systems()
        self._add_pretrained()
        self._test_files = self._write_test_files()
        tested = [system.tested for system in self._systems.values()]
        needs = [*tested, *self._texts.scoring("test"), self._config.seed]
        scores = self._stages.run("scores", needs, lambda _: self._test_scores()).facts
        for name, figures in scores["systems"].items():
            self._rows[name] |= figures
        self._signature = scores["signature"]

    def _test_scores(self) -> Facts:
        baselines = {name: row["baseline"] for name, row in self._rows.items()}
        scores = scores_on_test(self._systems, baselines, self._texts.measures("test"), self._config.seed)
        for name, row in self._rows.items():
            totals = (
                totals_on(self._model_folders[name], self._texts.target("test"))
                if row["perplexity"]
                else None
            )
            scores["systems"][name]["test_perplexity"] = totals and totals.perplexity
            if self._lms.has_subwords or self._pretrained:
                given = self._texts.given_references("test")[0]
                if row["lm"] in self._pretrained:
                    totals = evaluate(self._pretrained[row["lm"]], given)
                by_words = totals and replace(totals, words=count_words("\n".join(given))).word_perplexity
                scores["systems"][name]["test_word_perplexity"] = by_words
        return scores

    def _add_pretrained(self) -> None:
        """Each as a feature beside the best n-gram."""
        best = self._best_ngram()
        ngram = self._lms.ngram(best["order"], best["smoothing"])
        for number, (kind, model) in enumerate(self._pretrained.items(), 1):
            name = f"{kind}-{best['order']}"
            models = {NGRAM: ngram, PRETRAINED: self._rescorer.stage_for(model, number)}
            self._add(
                name, _Settings(kind, best["order"], smoothing=best["smoothing"]), best["order"], models, None
            )
            self._rows[name]["model"] = model.source
            self._further_names.add(name)

    def _write_test_files(self) -> Facts:
        """The test texts, where the user has no files of just those lines."""
        texts = self._texts
        in_one_file = self._config.is_one_file(self._config.parallel.test or "")
        if not (texts.is_raw or in_one_file or "test" in texts.held_out):
            return {}
        references = (
            texts.given_references("test") if texts.is_raw else list(map(list, texts.references["test"]))
        )
        files = {
            f"reference{f'.{number}' if number else ''}.txt": lines for number, lines in enumerate(references)
        }
        names = list(files)
        if self._config.decodes:
            files["source.txt"] = texts.as_given("test", 0)

        def write(out: Path) -> None:
            for name, lines in files.items():
                write_lines(out / name, lines)

        folder = _relative_path(self._stages.run("text-test", [files], write))
        return {"references": [f"{folder}/{name}" for name in names]}

    def _add_phrase_systems(self) -> None:
        config, texts, stages = self._config, self._texts, self._stages
        smoothing = config.usual_smoothing
        if config.decodes:
            phrases = phrase_stage(config, texts, stages)
            self._table_sizes["phrase_pairs"] = phrases.facts["pairs"]
        for order in config.all_orders:
            if config.decodes:
                parts = {"phrases": phrases, "ngram": self._lms.ngram(order, smoothing)}
                self._first_passes[order] = run_first_pass(config, texts, stages, parts, order)
            else:
                self._first_passes[order] = given_lists(config, texts, stages)
            self._add_ngram(order, smoothing)
            self._add_network(order)
            self._add_mixture(order, order, smoothing)
            self._add_ngram_and_network(order, smoothing)
            for other_smoothing in config.more_smoothings:
                self._add_ngram(order, other_smoothing)
                self._add_mixture(order, order, other_smoothing)
        for bptt in config.more_bptt:
            self._add_mixture(self._best_ngram()["order"], bptt, smoothing)

    def _network(self, lms: LanguageModels, order: int, min_count: int | None = None) -> Stage:
        network = lms.network(order, min_count)
        self._networks[network.folder.name] = network
        return network

    def _add_ngram(self, order: int, smoothing: str) -> None:
        ngram = self._lms.ngram(order, smoothing)
        self._add_by_settings(_Settings("ngram", order, smoothing=smoothing), {NGRAM: ngram})

    def _add_network(self, order: int) -> None:
        network = self._network(self._lms, order)
        self._add_by_settings(_Settings(self._network_name, order, bptt=order), {NETWORK: network})

    def _add_mixture(self, order: int, bptt: int, smoothing: str) -> None:
        ngram = self._lms.ngram(order, smoothing, to_mix=True)
        mixture = self._lms.mixture(self._network(self._lms, bptt), ngram)
        self._add_by_settings(_Settings("mixture", order, bptt, smoothing), {MIXTURE: mixture})

    def _add_ngram_and_network(self, order: int, smoothing: str) -> None:
        """As two features, each with its own weight."""
        models = {NGRAM: self._lms.ngram(order, smoothing), NETWORK: self._network(self._lms, order)}
        self._add_by_settings(_Settings(f"ngram+{self._network_name}", order, order, smoothing), models)

    def _add_by_settings(self, settings: _Settings, models: dict[str, Stage]) -> None:
        """Add a system on the lists of its own order. Its name shows any settings that are not the usual."""
        name = usual_name = f"{settings.lm}-{settings.order}"
        if self._config.network is not None:
            settings = replace(settings, bptt=None)
        if self._lms.has_subwords and settings.lm != "ngram":
            settings = replace(settings, units="subwords")
        if settings.bptt not in (None, settings.order):
            name += f"-bptt{settings.bptt}"
        if settings.smoothing not in (None, self._config.usual_smoothing):
            name += f"-{settings.smoothing}"
        only_model = next(iter(models.values())) if len(models) == 1 else None
        self._add(name, settings, settings.order, models, only_model)
        if name != usual_name or only_model is None:
            self._further_names.add(name)

    def _add_tuple_systems(self) -> None:
        config, texts, stages = self._config, self._texts, self._stages
        smoothing = config.usual_smoothing
        order = config.tuples.order
        tuples = tuple_stage(config, texts, stages)
        self._table_sizes |= {"tuples": tuples.facts["pairs"], "patterns": tuples.facts["patterns"]}
        tuple_lms = LanguageModels(config, texts, stages, tuples)
        ngram = self._lms.ngram(order, smoothing)
        parts = {"tuples": tuples, "tuple_ngram": tuple_lms.ngram(order, smoothing), "ngram": ngram}
        self._first_passes[order] = run_first_pass(config, texts, stages, parts, order)
        self._add_ngram(order, smoothing)
        min_counts = sorted(set(config.min_counts or _PAPERS_MIN_COUNTS))
        for units, lms, feature in (("words", self._lms, NETWORK), ("tuples", tuple_lms, TUPLE_NETWORK)):
            for min_count, network_order in product(min_counts, config.all_orders):
                name = f"{self._network_name}-{network_order}-k{min_count}-{units}"
                network = self._network(lms, network_order, min_count)
                settings = _Settings(self._network_name, network_order, min_count=min_count, units=units)
                self._add(name, settings, order, {NGRAM: ngram, feature: network}, network)
                if units == "tuples":
                    self._further_names.add(name)

    def _add(
        self,
        name: str,
        settings: _Settings,
        lists_order: int,
        models: dict[str, Stage],
        reported: Stage | None,
    ) -> None:
        """Rescore the lists of the first pass of `lists_order` with `models`, and add the system's row.

        The row's perplexity is that of the `reported` model.
        """
        system = self._rescorer.system(name, self._first_passes[lists_order], models)
        self._systems[name] = system
        model_facts: Facts = {}
        if reported is not None:
            self._model_folders[name] = reported.folder
            model_facts = reported.facts
        baseline = f"ngram-{lists_order}"
        self._rows[name] = {
            "name": name,
            **asdict(settings),
            "lambda": model_facts.get("lambda"),
            "perplexity": model_facts.get("perplexity"),
            "dev_bleu": system.tuned.facts["bleu"],
            "baseline": None if name == baseline else baseline,
            "model": None if reported is None else _relative_path(reported),
            "translations": f"{_relative_path(system.tested)}/{BEST_FILE}",
        }

    def _ranked(self) -> list[Facts]:
        """The rows from the highest dev BLEU down. Ties go to the lower dev perplexity.

        Those with a pretrained model are left out, since the experiment's folder could not translate alone.
        """
        return sorted(
            (row for row in self._rows.values() if row["lm"] not in self._pretrained),
            key=lambda row: (-round(row["dev_bleu"], 6), row["perplexity"] or float("inf")),
        )

    def _best_ngram(self) -> Facts:
        return next(row for row in self._ranked() if row["baseline"] is None)

    def results(self) -> Facts:
        return {
            "rows": [row for name, row in self._rows.items() if name not in self._further_names],
            "further_rows": [row for name, row in self._rows.items() if name in self._further_names],
            "best": self._ranked()[0],
            "best_ngram": self._best_ngram(),
            "best_rescored": next(row for row in self._ranked() if row["lm"] != "ngram"),
            "signature": self._signature,
            "corpus": self._texts.statistics(),
            "dropped": self._texts.dropped,
            "held_out": self._texts.held_out,
            **self._test_files,
            **self._table_sizes,
            "stages": self._stages.timings,
            "networks": [describe_network(network.folder) for network in self._networks.values()],
            "command_line": command_line(self._config),
            "cautions": self._cautions(),
        }

    def _cautions(self) -> list[str]:
        if self._lms.has_subwords:
            return [
                "The networks' and mixtures' perplexities are per subword, and the n-grams' per word. "
                "Compare them by the test perplexity per word."
            ]
        if self._config.network is None:
            return []
        (network,) = self._networks.values()
        ngram = self._model_folders[self._best_ngram()["name"]]
        return vocabulary_cautions(network.folder, ngram, self._texts.target("dev"))

    def translations_of(self, results: Facts) -> tuple[list[str], list[str]]:
        """The test translations of the best rescored system's baseline, and of that system."""
        row = results["best_rescored"]
        return translations(self._systems[row["baseline"]]), translations(self._systems[row["name"]])

    def mixing_curves(self) -> Facts:
        """Each mixture's dev perplexity as a function of λ, under its row's name."""
        return {
            name: json.loads((self._model_folders[name] / RESULT_FILE).read_bytes())["curve"]
            for name, row in self._rows.items()
            if row["lm"] == "mixture"
        }

    def translators(self) -> Facts:
        """The stages from which a `Translator` opens the best system, with the rest under `others`.

        It is empty if the lists came from the user's decoder.
        """
        if not self._config.decodes:
            return {}
        best, *others = (self._stage_paths(row["name"]) for row in self._ranked())
        truecasers = truecaser_stage(self._texts, self._stages)
        return best | {"others": others} | ({"truecasers": _relative_path(truecasers)} if truecasers else {})

    def _stage_paths(self, name: str) -> Facts:
        system = self._systems[name]
        return {
            "name": name,
            "models": {feature: _relative_path(stage) for feature, stage in system.models.items()},
            **{role: _relative_path(stage) for role, stage in system.first_pass.parts.items()},
            "first_weights": _relative_path(system.first_pass.tuned),
            "weights": _relative_path(system.tuned),
        }


def _relative_path(stage: Stage) -> str:
    return f"{STAGES_FOLDER}/{stage.folder.name}"
