"""`tune`: from a decoder's output and references to weights."""

import logging
import zlib
from collections.abc import Callable, Container, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.plots import plot_tuning
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.census import FeatureCensus
from rnnlm_jax.hypotheses.formats.entries import Entry
from rnnlm_jax.hypotheses.formats.list_reader import identity
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader, chunks
from rnnlm_jax.hypotheses.weights import (
    FeatureWeights,
    is_added,
    listed,
    sentence_digests,
)
from rnnlm_jax.metrics.error_rates import ErrorRates, error_rates
from rnnlm_jax.metrics.measures import ON_CHARACTERS, Measures
from rnnlm_jax.metrics.preparation import chosen_options, has_words, no_words_error
from rnnlm_jax.rescoring.config import TuneArguments
from rnnlm_jax.rescoring.features import FeatureAdder
from rnnlm_jax.rescoring.inputs import open_inputs
from rnnlm_jax.rescoring.ranking import warn_of_other_ranking
from rnnlm_jax.store.kinds import WEIGHTS
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective
from rnnlm_jax.tuning.pool import Pool
from rnnlm_jax.tuning.rounds import Round, tune_in_rounds

log = logging.getLogger(__name__)

PROGRESS_FILE = "progress.png"
MAX_WEIGHTS = 200
_OBJECTIVE_LABELS = {
    "bleu": "BLEU",
    "bleu_nist": "100 BLEU + 4 NIST",
    "chrf": "chrF",
    "ter": "TER",
    "wer": "WER",
    "cer": "CER",
}


@dataclass(frozen=True)
class TuneResult(ErrorRates):
    """The weights that `tune` found. BLEU is from 0 to 100, and is measured on the tuning sentences.

    Attributes:
        folder: Where the weights are saved. `rescore` takes it as `weights`.
        weights: The weight of the decoder's `total` and of each feature; a list if a feature has several.
        tuned: The features whose weights were tuned.
        bleu_before: BLEU under the starting weights.
        bleu: BLEU under the tuned weights.
        objective_before: The value of `TuneConfig.objective` under the starting weights.
        objective: Its value under the tuned weights.
        sentences: How many sentences were tuned on.
        hypotheses: How many hypotheses they have in all, over all rounds.
        rounds: Rounds of tuning and drawing from graphs. It is 1 for lists.
        signature: BLEU's settings.
        untuned: The features whose weights were left alone.
        cross_validated_gain: The objective's gain on sentences that were not tuned on, from five folds. It is
            positive if tuning helps, also for an error rate, and None with fewer than 10 sentences.
        wer_before: The word error rate, in percent, under the starting weights. `wer` is that afterwards, and
            `wer_oracle` the lowest that any choice gives.
        cer: The character error rate, with `cer_before` and `cer_oracle` for the same choices.
        edits: The numbers of `substitutions`, `insertions` and `deletions`, with `edits_before` and
            `edits_oracle` likewise.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.tune(output, ["dev.ref"], "tuned", lms=["my-ngram"])
        >>> result.tuned, result.untuned, result.weights["total"]
        (['NgramLM0', 'Length0'], ['TM0'], 1.0)
    """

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
    cross_validated_gain: float | None = None


@takes(TuneArguments)
def tune(arguments: TuneArguments) -> TuneResult:
    """Tune the log-linear weights of hypotheses' features against references.

    Returns:
        A `TuneResult`, whose `folder` is what `rescore` takes as `weights`.

    Example:
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> result = rnnlm_jax.tune(output, ["dev.ref"], "tuned", lms=["my-ngram"])
        >>> round(result.bleu_before), round(result.bleu)
        (56, 100)
    """
    reader, start, reference_files, inputs = open_inputs(arguments, FeatureWeights())
    assert start is not None and reference_files is not None
    output, config, lms, options = reader.config, arguments.config, arguments.lms, arguments.options
    folder = OutputFolder(arguments.out, "tune", [WEIGHTS.file, PROGRESS_FILE], inputs)
    # The weights are only a start, so those of other models do no harm.
    adder = FeatureAdder(lms, arguments.lm_encoding, reader, arguments.text_options, on_misfit=warn)
    adds_features = bool(lms) or any(map(start.is_added, start.features))
    supply = _HypothesisSupply(reader, adder, adds_features)
    lists = supply.initial(start)
    references = reader.matching_references(reference_files)
    if reader.utterances() and config.objective == "bleu":
        log.info("Tuning for BLEU. For a recogniser's output, add objective=wer.")
    counts_words = has_words(options, references)
    if config.objective == "wer" and not counts_words:
        raise no_words_error("objective")
    decoder_rows = lists.best_rows(FeatureWeights())
    options = chosen_options(
        options, references, [lists.texts(decoder_rows)], config.objective not in ON_CHARACTERS
    )
    start = adder.matched(start)
    census = FeatureCensus()
    census.count(lists)
    census.check(start, warn)
    adder.require_known_words()
    if len(output.nbest) <= 1 and start.of_decoder:
        warn_of_other_ranking(start, lists.totals[decoder_rows], lists.totals[lists.best_rows(start)])
    made_from = {
        **asdict(config),
        "weights": start.as_dict(),
        "lm": [model[1:] for model in adder.feature_models.values()],
        "refs": references,
        "how words are compared": options,
        "the hypotheses": _digest_of(lists),
    }
    folder.keep_finished(made_from, arguments.overwrite)
    pool = Pool(Objective(config.objective, Measures(references, options)), lists)

    def tuned_names() -> list[str]:
        # Lists that are drawn from graphs in later rounds may bring new features.
        return _tuned_names(pool.lists.widths, config, adder.feature_models)

    if config.features == "listed" and arguments.weights is not None:
        start = replace(start, total=0.0)
    elif config.features == "listed":
        start = _uninformed_weights(pool.lists.widths, tuned_names(), config)
    reader.require_usable_totals(start)
    start = _within_bounds(start, config)

    if output.graphs:
        search = _search_on_graphs(pool, start, tuned_names, config, supply)
    else:
        search = _search_on_lists(pool, start, tuned_names(), config)
    result = _summarise(search, pool, tuned_names(), len(references[0]), folder.path)
    before, after = (
        [supply.texts[row] for row in pool.lists.best_rows(one)] for one in (start, search.weights)
    )
    hypotheses = zip((pool.lists.sentences - pool.first_id).tolist(), supply.texts, strict=True)
    result = replace(
        result,
        cross_validated_gain=pool.cross_validated_gain(start, tuned_names(), config),
        **vars(error_rates(references, options, before, after, hypotheses, counts_words)),
    )
    with folder:
        tuned_on = sentence_digests(references[0])
        _save_weights(replace(search.weights, tuned_on=tuned_on), adder, folder.staged())
        _plot_progress(search, pool.objective, folder.staged(PROGRESS_FILE))
        fields = {name: value for name, value in vars(result).items() if name != "folder"}
        folder.commit(fields | {"config": asdict(config)})
    return result


class _Search(NamedTuple):
    """The outcome of a search for weights, and its course."""

    weights: FeatureWeights
    start_sums: np.ndarray  # the objective's statistics under the starting weights
    costs: list[float]  # of every point that the search tried
    round_ends: list[int]  # the number of `costs` at the end of each round on graphs


class _HypothesisSupply:
    """The hypotheses to tune on: the decoder's lists, or the best paths of its graphs under some weights."""

    def __init__(self, reader: HypothesisReader, adder: FeatureAdder, adds_features: bool) -> None:
        self._reader = reader
        self._adder = adder
        self._adds_features = adds_features
        self._graphs = list(reader.graphs()) if reader.config.graphs else []
        self._seen: set[tuple[int, str, str]] = set()
        self.texts: list[str] = []  # of all the hypotheses that were given out, in order

    def initial(self, weights: FeatureWeights) -> NBest:
        if self._reader.config.graphs:
            return self.draw(weights).new
        return self._with_features(self._reader.lists())

    def draw(self, weights: FeatureWeights) -> Round:
        """Each graph's best paths under `weights`, without those that an earlier call returned."""
        drawn = {
            identity(entry): entry
            for sentence, graph in self._graphs
            for entry in self._reader.draw(sentence, graph, weights)
        }
        new = [entry for key, entry in drawn.items() if key not in self._seen]
        self._seen.update(drawn)
        return Round(weights, self._with_features(new))

    def _with_features(self, entries: Iterable[Entry]) -> NBest:
        joined = NBest.of_entries([])
        texts: list[str] = []
        for lists in chunks(entries):
            joined = joined.followed_by(self._adder.added_to(lists) if self._adds_features else lists)
            texts += lists.hypotheses
        self.texts += texts
        return replace(joined, hypotheses=texts)


def _digest_of(lists: NBest) -> list[object]:
    """A model's scores are left out, since they round differently on other hardware."""
    features = [feature.values for name, feature in lists.features.items() if not is_added(name)]
    return [
        lists.hypotheses,
        [zlib.crc32(array.tobytes()) for array in (lists.sentences, lists.totals, *features)],
    ]


def _tuned_names(widths: dict[str, int], config: TuneConfig, models: Container[str]) -> list[str]:
    """The features that `config` chooses to tune, of those in `widths`. `models` names the LM features."""
    for key in ("fixed", "nonnegative"):
        if absent := [name for name in getattr(config, key) if name not in widths and name != "total"]:
            raise UserError(
                f"{key}= names {listed(absent)}, and the features are {listed(widths)}. Correct it."
            )
    added = [name for name in widths if is_added(name) or name in models]
    keywords = {"auto": added or widths, "added": added, "all": widths, "listed": widths}
    if unknown := [name for name in config.feature_names if name not in widths and name not in keywords]:
        raise UserError(
            f"features={config.features} names {listed(unknown)}, and the features are {listed(widths)}. "
            "Give some of those, or auto, added, all or listed."
        )
    chosen = {name for entry in config.feature_names for name in keywords.get(entry, [entry])}
    names = [name for name in widths if name in chosen and name not in config.fixed]
    if not 0 < (size := sum(widths[name] for name in names)) <= MAX_WEIGHTS:
        raise UserError(
            f"features={config.features} leaves {size:,} weights to tune, and tuning takes from 1 "
            f"to {MAX_WEIGHTS}. Add a model with lm=MODEL, and tune features=added."
        )
    return names


def _uninformed_weights(widths: dict[str, int], names: list[str], config: TuneConfig) -> FeatureWeights:
    """Random for the simplex. The other method stays near its start, so a seed would show in its result."""
    draw: Callable[[int], np.ndarray] = (
        np.random.default_rng(config.seed).random if config.method == "simplex" else np.ones
    )
    return FeatureWeights(0.0, {name: draw(widths[name]).tolist() for name in names})


def _within_bounds(weights: FeatureWeights, config: TuneConfig) -> FeatureWeights:
    """Raise to 0 any negative weight of a feature in `config.nonnegative`."""
    bounded = (name for name in config.nonnegative if name in weights.features)
    raised = {name: [max(weight, 0.0) for weight in weights.features[name]] for name in bounded}
    return replace(weights, features=weights.features | raised)


def _search_on_lists(pool: Pool, start: FeatureWeights, names: list[str], config: TuneConfig) -> _Search:
    costs: list[float] = []
    tuned = pool.search(start, names, config, costs)
    return _Search(tuned, pool.sums(start), costs, round_ends=[])


def _search_on_graphs(
    pool: Pool,
    start: FeatureWeights,
    tuned_names: Callable[[], list[str]],
    config: TuneConfig,
    supply: _HypothesisSupply,
) -> _Search:
    """Tune and draw new lists in turn, and keep the best weights of any round."""
    # The starting weights may have changed since they drew the first lists.
    if len(new := supply.draw(start).new):
        pool.extend(new)
    start_sums = pool.sums(start)
    costs: list[float] = []
    round_ends, tried = [], []
    for number, result in enumerate(tune_in_rounds(pool, start, tuned_names, config, supply.draw, costs), 1):
        tried.append(result.weights)
        round_ends.append(len(costs))
        bleu = pool.objective.bleu(pool.sums(result.weights))
        log.info(f"Round {number}: BLEU {bleu:.2f}; {len(result.new):,} new hypotheses")
    if len(result.new):
        warn(f"New hypotheses were still coming after max_rounds={config.max_rounds}.")
    zeros = {name: [0.0] * len(values) for name, values in tried[-1].features.items()}
    # The pool now holds what each of these would draw, so they compare fairly.
    best = min([replace(start, features=zeros | start.features), *tried], key=pool.cost)
    return _Search(best, start_sums, costs, round_ends)


def _summarise(search: _Search, pool: Pool, names: list[str], sentences: int, folder: Path) -> TuneResult:
    objective = pool.objective
    tuned_sums = pool.sums(search.weights)
    return TuneResult(
        folder=folder,
        weights=search.weights.as_dict(),
        tuned=names,
        bleu_before=objective.bleu(search.start_sums),
        bleu=objective.bleu(tuned_sums),
        objective_before=objective.value(search.start_sums),
        objective=objective.value(tuned_sums),
        sentences=sentences,
        hypotheses=len(pool.lists),
        rounds=len(search.round_ends) or 1,
        signature=objective.bleu_measure.signature,
        untuned=[name for name in pool.lists.features if name not in names],
    )


def _save_weights(weights: FeatureWeights, adder: FeatureAdder, folder: Path) -> None:
    """Save them with a record of their language models, so that `rescore` can notice a different one."""
    models = {name: model for name, model in adder.feature_models.items() if name in weights.features}
    replace(weights, models=models).save(folder)


def _plot_progress(search: _Search, objective: Objective, path: Path) -> None:
    values = objective.value_at(np.array([objective.cost(search.start_sums), *search.costs]))
    plot_tuning(values, search.round_ends, _OBJECTIVE_LABELS[objective.name], objective.is_maximised, path)
