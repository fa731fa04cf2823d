"""The stages that build an experiment's translator, tune it, and make its N-best lists."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rnnlm_jax.core.files import open_output
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.inputs import InputFile, References, SourceText, TrainingPairs
from rnnlm_jax.experiment.language_models import TEXT_FILE
from rnnlm_jax.experiment.stages import Stage, Stages, stage, work_folder
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.formats.arrays import join_lists, save_lists
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.ngram.storage import load_ngram
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment import align
from rnnlm_jax.translation.config import AlignConfig, DecoderConfig, PhraseConfig, TupleConfig
from rnnlm_jax.translation.decoder import Decoder, InSearch
from rnnlm_jax.translation.links import import_links, read_links
from rnnlm_jax.translation.moses_tables import ESCAPED_BAR, read_tables, write_tables
from rnnlm_jax.translation.options import LM, Options, phrase_options
from rnnlm_jax.translation.phrase_scoring import build_phrase_table
from rnnlm_jax.translation.phrase_table import PhraseTable
from rnnlm_jax.translation.tuning import tune_decoder
from rnnlm_jax.translation.tuple_model import TupleModel, learn_tuple_model
from rnnlm_jax.tuning.config import TuneConfig

LISTS_FILE, LINKS_FILE, GRAPHS_FOLDER = "lists.npz", "alignment.txt", "graphs"
# Decoding has a checkpoint after so many.
_BLOCK_SENTENCES = 500


@dataclass(frozen=True)
class TableSize:
    pairs: int
    patterns: int | None = None


@dataclass(frozen=True)
class DecoderWeights:
    """The weights are in the stage's folder."""

    lm_feature: str
    rounds: Sequence[float] = ()  # dev BLEU after each round of tuning


@dataclass(frozen=True)
class TranslationModels:
    """By role: an `ngram`, and either `phrases`, or `tuples` and a `tuple_ngram`."""

    stages: dict[str, Stage[object]]

    @property
    def identity(self) -> list[object]:
        return list(self.stages.values())

    def decoder(
        self,
        source: SourceText,
        config: DecoderConfig,
        lines: slice | None = None,
        added: InSearch | None = None,
    ) -> Decoder:
        options_for = open_translator({role: made.folder for role, made in self.stages.items()}, config)
        return Decoder(options_for(*source.select(lines)), config, added)


class FirstPass(NamedTuple):
    """A decoder's weights and its N-best lists."""

    tuned: Stage[DecoderWeights]
    dev: Stage[object]
    test: Stage[object]
    models: TranslationModels  # empty for the user's decoder


def open_translator(
    folders: dict[str, Path], config: DecoderConfig
) -> Callable[[Sentences, Sentences | None], Options]:
    """A function from a text and its tags to their options, for the folders of `TranslationModels`."""
    lm = load_ngram(folders["ngram"])
    if "phrases" in folders:
        table = PhraseTable.load(folders["phrases"])
        return lambda text, _: phrase_options(text, table, lm, config.options, config.distortion_limit)
    model, tuple_lm = TupleModel.load(folders["tuples"]), load_ngram(folders["tuple_ngram"])
    return lambda text, tags: model.options(text, tags, tuple_lm, lm, config.options)


def word_alignment(stages: Stages, config: ExperimentConfig, texts: Texts) -> Stage[None]:
    pairs = TrainingPairs(texts.bitext("train"))
    if config.align.file:
        kept = texts.kept.nonzero()[0].tolist()
        return _import_links(stages, pairs, InputFile(config.align.file), kept, texts=texts)
    return _align(stages, pairs, config.align)


def phrase_table(stages: Stages, config: ExperimentConfig, texts: Texts) -> Stage[TableSize]:
    bitext, settings = texts.bitext("train"), config.phrases
    if settings.table:
        # Text from Moses's tokeniser has its bars escaped too.
        bars = not any(ESCAPED_BAR in word for side in bitext for word in side.types)
        tables = InputFile(settings.table), InputFile(settings.reordering_table)
        phrases = _import_phrases(stages, *tables, bars, config.data.encoding)
    else:
        phrases = _extract_phrases(stages, word_alignment(stages, config, texts), settings, bitext=bitext)
    if config.write_tables:
        _write_moses_tables(stages, phrases)
    return phrases


def run_first_pass(
    stages: Stages, config: ExperimentConfig, texts: Texts, models: TranslationModels, order: int
) -> FirstPass:
    """Tune the translator on dev, and decode dev and test."""
    sources = SourceText(texts, "dev"), SourceText(texts, "test")
    tuned = _tune(
        stages, models, sources[0], References(texts, "dev"), config.decoder, config.tuning(), order=order
    )
    dev, test = (
        decode(stages, tuned, source, config.size, models=models, config=config.decoder, order=order)
        for source in sources
    )
    return FirstPass(tuned, dev, test, models)


@stage("alignment", resumes=True, revision=2)
def _align(out: Path, pairs: TrainingPairs, config: AlignConfig) -> None:
    align(pairs.bitext, config, out / LINKS_FILE, work_folder(out) / "round.npz")


@stage("alignment")
def _import_links(
    out: Path, pairs: TrainingPairs, links: InputFile, kept: list[int], *, texts: Texts
) -> None:
    with open_output(out / LINKS_FILE, "wb") as file:
        file.writelines(import_links(Path(str(links.path)), pairs.bitext, texts.kept, texts.data.encoding))


@stage("phrases", resumes=True)
def _extract_phrases(out: Path, alignment: Stage[None], config: PhraseConfig, *, bitext: Bitext) -> TableSize:
    return TableSize(build_phrase_table(bitext, alignment.folder / LINKS_FILE, config, out, work_folder(out)))


@stage("phrases")
def _import_phrases(
    out: Path, phrases: InputFile, reordering: InputFile, bars: bool, encoding: str
) -> TableSize:
    table = read_tables(
        Path(str(phrases.path)), Path(reordering.path) if reordering.path else None, encoding, bars
    )
    table.save(out)
    return TableSize(len(table.sources))


@stage("moses")
def _write_moses_tables(out: Path, phrases: Stage[TableSize]) -> None:
    write_tables(PhraseTable.load(phrases.folder), out / "phrase-table.gz", out / "reordering-table.gz")


@stage("tuples")
def cut_tuples(
    out: Path, alignment: Stage[None], source: SourceText, config: TupleConfig, ibm1: int
) -> TableSize:
    bitext = source.texts.bitext("train")
    links = read_links(alignment.folder / LINKS_FILE, bitext)
    model, text = learn_tuple_model(bitext, source.texts.tags["train"], links, config, ibm1)
    model.save(out)
    text.write(out / TEXT_FILE)
    return TableSize(len(model.table.sources), len(model.patterns.sources))


@stage("translator-{order}", resumes=True, revision=2)
def _tune(
    out: Path,
    models: TranslationModels,
    source: SourceText,
    references: References,
    config: DecoderConfig,
    tuning: TuneConfig,
    *,
    order: int,
) -> DecoderWeights:
    weights, bleus = tune_decoder(
        models.decoder(source, config), references.objective(tuning), tuning, work_folder(out)
    )
    weights.save(out)
    return DecoderWeights(LM, bleus)


@stage("lists-{order}-{source.part}", resumes=True)
def decode(
    out: Path,
    tuned: Stage[DecoderWeights],
    source: SourceText,
    size: int,
    *,
    models: TranslationModels,
    config: DecoderConfig,
    order: int | str,
    added: InSearch | None = None,
) -> None:
    if graphs := None if added else out / GRAPHS_FOLDER:
        graphs.mkdir(exist_ok=True)
    weights = read_weights(tuned.folder, "utf-8")
    count = len(source.select(None)[0])
    files = {first: work_folder(out) / f"{first}.npz" for first in range(0, count, _BLOCK_SENTENCES)}
    missing = [first for first, file in files.items() if not file.exists()]
    with ProgressBar(f"decoding {source.part}", count, min(missing, default=count)) as progress:
        for first in missing:
            block = models.decoder(source, config, slice(first, first + _BLOCK_SENTENCES), added)
            decoded = block.decode(weights, size, graphs, first, progress.advance)
            save_lists(replace(decoded, sentences=decoded.sentences + first), files[first])
    join_lists(list(files.values()), out / LISTS_FILE)
