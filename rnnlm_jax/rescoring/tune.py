"""`tune`: from a decoder's output and references to weights."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.references import read_references, warn_of_mismatch
from rnnlm_jax.plots import plot_tuning
from rnnlm_jax.rescoring.config import DecoderOutput, TuneConfig
from rnnlm_jax.rescoring.hypothesis import Hypothesis
from rnnlm_jax.rescoring.lm_features import FeatureAdder
from rnnlm_jax.rescoring.nbest import identity
from rnnlm_jax.rescoring.pool import Pool
from rnnlm_jax.rescoring.ranking import best_of_each, warn_of_other_ranking
from rnnlm_jax.rescoring.sources import Source, chunks
from rnnlm_jax.rescoring.surface import Objective
from rnnlm_jax.rescoring.weights import WEIGHTS_FILE, Weights, is_added, read_weights, weights_file

log = logging.getLogger(__name__)

PROGRESS_FILE = "progress.png"
_OBJECTIVE_LABELS = {"bleu": "BLEU", "bleu_nist": "100 BLEU + 4 NIST", "ter": "TER", "wer": "WER"}


@dataclass(frozen=True)
class TuneResult:
    """The fields are as in result.json."""

    folder: Path
    weights: dict[str, float | list[float]]
    tuned: list[str]
    bleu_before: float
    bleu: float
    objective_before: float
    objective: float
    sentences: int
    hypotheses: int
    rounds: int
    signature: str
    untuned: list[str] = field(default_factory=list)


def tune(
    output: DecoderOutput,
    refs: Sequence[PathLike],
    out: PathLike | None = None,
    *,
    config: TuneConfig | None = None,
    lms: Sequence[PathLike] = (),
    weights: PathLike | None = None,
    options: MetricOptions | None = None,
    lm_encoding: str = "utf-8",
) -> TuneResult:
    """Tune log-linear weights from `weights`, or else from the decoder's ranking, adding any `lms` first.

    Writes them into `out` (default: a new folder under outputs/), which `rescore` takes as its `weights`.
    """
    config, options = config or TuneConfig(), options or MetricOptions()
    for settings in (output, config, options):
        settings.check()
    start = Weights() if weights is None else read_weights(weights, output.encoding)
    source = Source(output, start)
    inputs = [*source.files(), *lms, *refs, weights and weights_file(weights)]
    folder = OutputFolder(out, "tune", [WEIGHTS_FILE, PROGRESS_FILE], inputs)
    given_references = read_references(refs, output.encoding, options)
    adder = FeatureAdder(lms, lm_encoding, source.subwords, source.earlier_models())
    graphs = [] if output.nbest else list(source.graphs())
    seen: set[tuple[int, str, str]] = set()

    def completed(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        for chunk in chunks(hypotheses) if lms or any(map(is_added, start.features)) else ():
            adder.add_to(chunk)
        return hypotheses

    def draw_new(weights: Weights) -> list[Hypothesis]:
        drawn = {identity(h): h for sentence, graph in graphs for h in source.draw(sentence, graph, weights)}
        new = [hypothesis for key, hypothesis in drawn.items() if key not in seen]
        seen.update(drawn)
        return completed(new)

    hypotheses = completed(list(source.lists())) if output.nbest else draw_new(start)
    references = source.own_references(given_references)
    objective = Objective(config.objective, Measures(references, options))
    pool = Pool(objective, min(hypothesis.sentence for hypothesis in hypotheses))
    pool.extend(hypotheses)
    start = adder.matched(start)
    pool.census.check(start)
    adder.warn_of_unknown_words()
    totals = np.array([hypothesis.total for hypothesis in hypotheses])
    first = best_of_each(pool.sentences, totals)
    warn_of_mismatch([hypotheses[index].text for index in first], references[0], options)
    if len(output.nbest) <= 1 and start.of_decoder:
        warn_of_other_ranking(start, totals[first], totals[best_of_each(pool.sentences, pool.scores(start))])
    start = _starting_weights(start, weights is not None, len(output.nbest) > 1, config, pool)
    if new := draw_new(start) if graphs else []:
        pool.extend(new)

    before, costs = pool.sums(pool.scores(start)), list[float]()
    if graphs:
        tuned, after, ends = _in_rounds(pool, objective, start, config, draw_new, costs)
    else:
        (tuned, after), ends = pool.search(start, config, costs), []
    result = TuneResult(
        folder.path,
        tuned.as_dict(),
        pool.tuned_names(config),
        objective.bleu(before),
        objective.bleu(after),
        objective.value(before),
        objective.value(after),
        len(references[0]),
        len(pool.hypotheses),
        len(ends) or 1,
        objective.bleu_measure.signature,
        [name for name in pool.census.widths if name not in pool.tuned_names(config)],
    )
    values = objective.value_at(np.array([objective.cost(before), *costs]))
    label, is_maximised = _OBJECTIVE_LABELS[config.objective], config.objective.startswith("bleu")
    models = {name: model for name, model in adder.feature_models.items() if name in tuned.features}
    with folder:
        replace(tuned, models=models).save(folder.staged())
        plot_tuning(values, ends, label, is_maximised, folder.staged(PROGRESS_FILE))
        folder.commit({k: v for k, v in vars(result).items() if k != "folder"} | {"config": asdict(config)})
    return result


def _starting_weights(start: Weights, given: bool, merged: bool, config: TuneConfig, pool: Pool) -> Weights:
    if config.features == "listed":
        start = replace(start, total=0.0) if given else pool.random_weights(config)
    elif merged and start.total:
        log.warning("Totals from different rounds may not compare. Give weights=, or features=listed.")
    allowed = {n: [max(w, 0.0) for w in start.features[n]] for n in config.nonnegative if n in start.features}
    return replace(start, features=start.features | allowed)


def _in_rounds(
    pool: Pool,
    objective: Objective,
    start: Weights,
    config: TuneConfig,
    draw_new: Callable[[Weights], list[Hypothesis]],
    costs: list[float],
) -> tuple[Weights, np.ndarray, list[int]]:
    """Tune, draw and merge until nothing new comes. Also gives the number of `costs` at each round's end."""
    tried, ends = [start], []
    for number in range(1, config.max_rounds + 1):
        weights, sums = pool.search(tried[-1], replace(config, seed=config.seed + number - 1), costs)
        tried.append(weights)
        ends.append(len(costs))
        new = draw_new(weights)
        log.info(f"Round {number}: BLEU {objective.bleu(sums):.2f} on the lists; {len(new):,} new hypotheses")
        if not new:
            break
        pool.extend(new)
    else:
        log.warning(f"New hypotheses were still coming after max_rounds={config.max_rounds}.")
    # The pool now holds what each of these would draw, so they compare fairly.
    tried[0] = replace(
        start, features={n: [0.0] * len(w) for n, w in tried[-1].features.items()} | start.features
    )
    best, sums = min(
        ((w, pool.sums(pool.scores(w))) for w in tried), key=lambda pair: objective.cost(pair[1])
    )
    return best, sums, ends
