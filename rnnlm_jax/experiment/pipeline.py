"""`run_experiment`: the thesis's Algorithm 2, from parallel text to a report."""

import logging
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rnnlm_jax.experiment import first_pass, results_page
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.language_models import LanguageModels
from rnnlm_jax.experiment.scores import perplexity_on, scores_on_test, translations
from rnnlm_jax.experiment.stages import Facts, Stage, Stages, claimed, describe
from rnnlm_jax.experiment.systems import Rescorer, System
from rnnlm_jax.experiment.texts import Texts, read_texts
from rnnlm_jax.files import RESULT_FILE, PathLike, write_result
from rnnlm_jax.machine import describe_machine
from rnnlm_jax.neural.devices import offer_cpu_devices
from rnnlm_jax.training.origin import check_layer_keys
from rnnlm_jax.training.signals import Interrupted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExperimentResult:
    """The rows are as in result.json, and `best` has the highest dev BLEU. `table` is for a terminal."""

    folder: Path
    rows: list[dict[str, Any]]
    further_rows: list[dict[str, Any]]
    best: dict[str, Any]
    table: str
    page: Path


def run_experiment(config: ExperimentConfig, out: PathLike | None = None) -> ExperimentResult:
    """Run into the folder `out` (default: a new one under outputs/), reusing the stages that still hold."""
    began = time.monotonic()
    config.check()
    offer_cpu_devices(None)
    check_layer_keys(config)
    config = config.absolute()
    texts = read_texts(config)
    with claimed(out, [RESULT_FILE, *results_page.PRODUCTS]) as stages:
        folder = stages.folder
        log.info(f"Experiment folder: {folder}")
        # Earlier results would pass for these if the run were stopped.
        describe(folder, asdict(config))
        for name in (RESULT_FILE, results_page.PAGE_FILE):
            (folder / name).unlink(missing_ok=True)
        experiment = _Experiment(config, texts, stages)
        try:
            experiment.run()
        except KeyboardInterrupt as stop:
            message = f"Stopped. To go on, run rnnlm-experiment resume=true with out= set to {folder}"
            raise Interrupted(message, getattr(stop, "signal_number", 2)) from None
        fields: Facts = experiment.results() | {
            "seconds": time.monotonic() - began,
            "hardware": describe_machine(),
        }
        table = results_page.write_report(folder, config, fields, texts, experiment.translations_of(fields))
        write_result(folder, fields)
        describe(folder, asdict(config), experiment.translator(fields["best"]["name"]))
    return ExperimentResult(
        folder, fields["rows"], fields["further_rows"], fields["best"], table, folder / results_page.PAGE_FILE
    )


class _Experiment:
    def __init__(self, config: ExperimentConfig, texts: Texts, stages: Stages) -> None:
        self._config, self._texts, self._stages = config, texts, stages
        self._systems: dict[str, System] = {}
        self._rows: dict[str, Facts] = {}
        self._models: dict[str, Stage] = {}
        self._passes: dict[int, first_pass.FirstPass] = {}
        self._phrases: Stage | None = None

    def run(self) -> None:
        config, texts, stages = self._config, self._texts, self._stages
        # The user's files go first, so that their faults show at once.
        if config.decodes:
            self._phrases = first_pass.phrase_stage(config, texts, stages)
        else:
            self._passes = dict.fromkeys(config.all_orders, first_pass.given(config, texts, stages))
        self._lms, self._rescorer = LanguageModels(config, texts, stages), Rescorer(config, texts, stages)
        for order in config.all_orders:
            if self._phrases:
                ngram = self._lms.ngram(order, config.smoothing)
                self._passes[order] = first_pass.decoded(config, texts, stages, self._phrases, ngram, order)
            for kind in ("ngram", "network", "mixture", "beside"):
                self._add(kind, order, order, config.smoothing)
            for smoothing in config.more_smoothings:
                for kind in ("ngram", "mixture"):
                    self._add(kind, order, order, smoothing)
        best = _best([row for row in self._rows.values() if row["lm"] == "ngram" and not row["further"]])
        for steps in config.more_bptt:
            self._add("mixture", best["order"], steps, config.smoothing)

        def measure(_: Path) -> Facts:
            baselines = {name: row["baseline"] for name, row in self._rows.items()}
            found = scores_on_test(self._systems, baselines, texts.target("test"), config.seed)
            for name, model in self._models.items():
                found["systems"][name]["test_perplexity"] = perplexity_on(model.folder, texts.target("test"))
            return found

        needs = [
            *(system.tested for system in self._systems.values()),
            texts.target("test").fingerprint,
            config.seed,
        ]
        self._scores = stages.run("scores", needs, measure).facts

    def _add(self, kind: str, order: int, steps: int, smoothing: str) -> None:
        """A row, on the lists of the n-gram `order`, with the network of that many `steps`."""
        lms, is_usual = self._lms, smoothing == self._config.smoothing
        network_name = "feedforward" if lms.has_order else "rnn"
        lm = {"network": network_name, "beside": f"ngram+{network_name}"}.get(kind, kind)
        name = f"{lm}-{order}{f'-bptt{steps}' * (steps != order)}{f'-{smoothing}' * (not is_usual)}"
        models = {} if kind == "network" else {"NgramLM0": lms.ngram(order, smoothing)}
        if kind != "ngram":
            models["RNNLM0"] = lms.network(steps)
        if kind == "mixture":
            models = {"MixLM0": lms.mixture(models["RNNLM0"], models["NgramLM0"])}
        self._systems[name] = system = self._rescorer.system(name, self._passes[order], models)
        (model, *others) = models.values()
        facts = {} if others else model.facts
        if not others:
            self._models[name] = model
        self._rows[name] = {
            "name": name,
            "lm": lm,
            "order": order,
            "bptt": None if kind == "ngram" else steps,
            "smoothing": None if kind == "network" else smoothing,
            "lambda": facts.get("lambda"),
            "perplexity": facts.get("perplexity"),
            "test_perplexity": None,
            "dev_bleu": system.tuned.facts["bleu"],
            "baseline": None if kind == "ngram" and is_usual else f"ngram-{order}",
            "model": None if others else self._relative(model),
            "translations": self._relative(system.tested) + "/best.txt",
            "further": kind == "beside" or steps != order or not is_usual,
        }

    def results(self) -> Facts:
        rows: dict[bool, list[Facts]] = {False: [], True: []}
        for name, row in self._rows.items():
            rows[row["further"]].append(
                {k: v for k, v in row.items() if k != "further"} | self._scores["systems"][name]
            )
        ngrams, rescored = (
            [row for row in rows[False] if (row["lm"] == "ngram") == is_ngram] for is_ngram in (True, False)
        )
        return {
            "rows": rows[False],
            "further_rows": rows[True],
            "best": _best(rows[False] + rows[True]),
            "best_ngram": _best(ngrams),
            "best_rescored": _best(rescored + [row for row in rows[True] if row["lm"] != "ngram"]),
            "signature": self._scores["signature"],
            "corpus": self._texts.statistics(),
            "dropped": self._texts.dropped,
            "phrase_pairs": self._phrases and self._phrases.facts["pairs"],
            "stages": self._stages.timings,
        }

    def translations_of(self, fields: Facts) -> tuple[list[str], list[str]]:
        """The best rescored system's, before and after."""
        row = fields["best_rescored"]
        return translations(self._systems[row["baseline"]]), translations(self._systems[row["name"]])

    def translator(self, name: str) -> Facts:
        """What `translate` needs. It is empty if the lists were another decoder's."""
        if self._phrases is None:
            return {}
        system, ngram = (
            self._systems[name],
            self._lms.ngram(self._rows[name]["order"], self._config.smoothing),
        )
        stages = {
            "phrases": self._phrases,
            "ngram": ngram,
            "first_weights": system.first_pass.tuned,
            "weights": system.tuned,
        }
        models = {feature: self._relative(stage) for feature, stage in system.models.items()}
        return {"name": name, "models": models} | {
            key: self._relative(stage) for key, stage in stages.items()
        }

    def _relative(self, stage: Stage) -> str:
        return stage.folder.relative_to(self._stages.folder).as_posix()


def _best(rows: list[Facts]) -> Facts:
    """By dev BLEU, and then by dev perplexity."""
    return max(rows, key=lambda row: (round(row["dev_bleu"], 6), -(row["perplexity"] or float("inf"))))
