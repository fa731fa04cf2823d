"""The stages that take an experiment's N-best lists from the user's decoder."""

from dataclasses import dataclass, replace
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.first_pass import LISTS_FILE, DecoderWeights, FirstPass, TranslationModels
from rnnlm_jax.experiment.inputs import InputFile
from rnnlm_jax.experiment.stages import Stage, Stages, stage
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.config import DecoderOutput
from rnnlm_jax.hypotheses.formats.arrays import save_lists
from rnnlm_jax.hypotheses.formats.entries import Entry
from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.merging import MAX_RECOVERED_WEIGHTS, recovered_weights
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import FeatureWeights, listed, read_weights
from rnnlm_jax.metrics.preparation import chosen_options, has_subwords
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.transcripts import Transcripts

# The feature for whatever the decoder's totals hold besides the listed features.
UNLISTED = "Unlisted0"
# The language model's feature in Moses, old Moses, Thot, Joshua, cdec and HTK.
_LM_FEATURES = ("LM0", "lm", "lmw", "lm_0", "LanguageModel", "language")


@dataclass(frozen=True)
class _GivenPart:
    """The user's lists or graphs of dev or of test, with all that decides how they are read."""

    config: ExperimentConfig
    texts: Texts
    part: str

    @property
    def identity(self) -> list[object]:
        config, texts, part = self.config, self.texts, self.part
        return [
            *(InputFile(getattr(kind, part)) for kind in (config.nbest, config.graphs)),
            replace(config.data, corpus=None, min_count=1, max_vocabulary=None, subwords=None),
            config.size,
            len(texts.target(part)),
            texts.lines[part],
            *(texts.utterances[part] or ()),
            *([repr(texts.normalizers[-1])] if texts.is_raw else ()),
        ]


def given_lists(stages: Stages, config: ExperimentConfig, texts: Texts) -> FirstPass:
    """Read the user's lists, and fit the weights that reproduce their decoder's totals."""
    dev = _read_dev(stages, _GivenPart(config, texts, "dev"), config.lm_feature)
    return FirstPass(
        dev, dev, _read_test(stages, dev, _GivenPart(config, texts, "test")), TranslationModels({})
    )


@stage("lists-dev", revision=2)
def _read_dev(out: Path, given: _GivenPart, lm_feature: str | None) -> DecoderWeights:
    lists = _read_lists(given)
    weights = _decoders_weights(lists)
    name = _lm_feature(lm_feature, list(lists.features))
    weights.save(out)
    save_lists(_with_unlisted(lists, weights), out / LISTS_FILE)
    return DecoderWeights(name)


@stage("lists-test", revision=2)
def _read_test(out: Path, dev: Stage[DecoderWeights], given: _GivenPart) -> None:
    lists = _read_lists(given)
    if dev.output.lm_feature not in [*lists.features, "none"]:
        raise UserError(
            f"The test lists lack {dev.output.lm_feature}. Give the same system's for dev and test."
        )
    save_lists(_with_unlisted(lists, read_weights(dev.folder, "utf-8")), out / LISTS_FILE)


def _read_lists(given: _GivenPart) -> NBest:
    config, texts, part = given.config, given.texts, given.part
    nbest, graphs = getattr(config.nbest, part), getattr(config.graphs, part)
    reader = HypothesisReader(
        DecoderOutput([nbest] if nbest else [], graphs, size=config.size, encoding=config.data.encoding),
        verbatim=config.data.verbatim,
    )
    if not any(map(has_subwords, texts.target(part))):
        reader.join_any_marks()
    drawn = (
        entry
        for sentence, graph in reader.graphs()
        for entry in reader.draw(sentence, graph, FeatureWeights())
    )
    hypotheses = list(reader.lists() if nbest else drawn)
    ids = reader.sentences(need_all=True)
    target = texts.target(part)
    if (text_ids := texts.utterances[part]) and (listed_ids := reader.utterances()):
        # The lists take the order of the text.
        numbers = Transcripts(nbest or graphs, list(map(str, listed_ids.values())), list(listed_ids))
        wanted = numbers.of(text_ids[: len(target)], texts.target_file(part))
        places = {int(number): place for place, number in enumerate(wanted)}
        hypotheses = [
            replace(entry, sentence=places[entry.sentence])
            for entry in hypotheses
            if entry.sentence in places
        ]
        ids = list(range(len(target)))
    if len(ids) not in (len(target), texts.lines[part]):
        raise UserError(
            f"{nbest or graphs} has {len(ids):,} sentences, and {texts.target_file(part)} has "
            f"{texts.lines[part]:,} lines. Give one reference line for each."
        )
    hypotheses = [entry for entry in hypotheses if entry.sentence < ids[0] + len(target)]
    lists = _as_arrays(hypotheses, texts.normalizers[-1], nbest or graphs)
    # The texts have settled the options, so this only refuses lists that were prepared unlike them.
    options = replace(config.metrics, verbatim=config.data.verbatim)
    chosen_options(options, [list(target.texts())], [lists.best(FeatureWeights())], prefix="metrics.")
    return lists


def _as_arrays(entries: list[Entry], normalizer: Normalizer, origin: str) -> NBest:
    """The lists, with sentences numbered from 0 and words normalised like the experiment's texts."""
    lists = NBest.of_entries(entries)
    if len(lists.column_names()) > MAX_RECOVERED_WEIGHTS:
        raise UserError(
            f"{origin} has over {MAX_RECOVERED_WEIGHTS} features, too many to tune. Leave out the "
            "sparse ones."
        )
    hypotheses = Sentences.of(normalizer.sentences(lists.hypotheses, origin))
    features = dict(sorted(lists.features.items()))
    return NBest(lists.sentences - lists.sentences.min(), hypotheses, features, lists.totals)


def _decoders_weights(lists: NBest) -> FeatureWeights:
    best = lists.best_rows(FeatureWeights())[lists.sentences]
    features = lists.matrix()
    weights = recovered_weights(features - features[best], lists.totals - lists.totals[best])
    return FeatureWeights(
        0.0, gathered(zip(lists.column_names(), weights.tolist(), strict=True)) | {UNLISTED: [1.0]}
    )


def _with_unlisted(lists: NBest, weights: FeatureWeights) -> NBest:
    """With one more feature, such that the decoder's `weights` give its totals exactly."""
    return lists.with_feature(UNLISTED, lists.totals - lists.scores(weights))


def _lm_feature(requested: str | None, names: list[str]) -> str:
    matches = [name for name in ([requested] if requested else _LM_FEATURES) if name in [*names, "none"]]
    if not matches:
        raise UserError(
            f"Which feature is the language model's? The lists have {listed(names) or 'none'}. Name it with "
            "lm_feature=, or keep them all with lm_feature=none."
        )
    return matches[0]
