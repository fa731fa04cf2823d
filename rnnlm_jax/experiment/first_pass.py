"""The stages that build an experiment's translator, tune it, and make its N-best lists."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rnnlm_jax.core.files import open_output
from rnnlm_jax.core.progress import ProgressBar
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.language_models import TEXT_FILE
from rnnlm_jax.experiment.stages import Facts, Stage, Stages, contents_of, work_folder
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.formats.arrays import join_lists, save_lists
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.ngram.storage import load_ngram
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment import align
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.links import import_links, read_links
from rnnlm_jax.translation.moses_tables import ESCAPED_BAR, read_tables, write_tables
from rnnlm_jax.translation.options import LM, Options, phrase_options
from rnnlm_jax.translation.phrase_scoring import build_phrase_table
from rnnlm_jax.translation.phrase_table import PhraseTable
from rnnlm_jax.translation.tuning import tune_decoder
from rnnlm_jax.translation.tuple_model import TupleModel, learn_tuple_model
from rnnlm_jax.tuning.objective import Objective

LISTS_FILE, LINKS_FILE, GRAPHS_FOLDER = "lists.npz", "alignment.txt", "graphs"
# Decoding has a checkpoint after so many.
_BLOCK_SENTENCES = 500


class FirstPass(NamedTuple):
    """The stages that hold a decoder's weights and its N-best lists."""

    tuned: Stage  # its folder has the weights, and its facts name the `lm_feature`
    dev: Stage
    test: Stage
    parts: dict[str, Stage]  # the translator's models, if it is ours, as `open_translator` takes them


def dev_objective(config: ExperimentConfig, texts: Texts) -> Objective:
    return Objective(config.tuning().objective, texts.measures("dev"))


def open_translator(
    folders: dict[str, Path], config: DecoderConfig
) -> Callable[[Sentences, Sentences | None], Options]:
    """A function from a text and its tags to their translation options.

    `folders` has an `ngram`, and either `phrases`, or `tuples` and a `tuple_ngram`.
    """
    lm = load_ngram(folders["ngram"])
    if "phrases" in folders:
        table = PhraseTable.load(folders["phrases"])
        return lambda text, _: phrase_options(text, table, lm, config.options, config.distortion_limit)
    model, tuple_lm = TupleModel.load(folders["tuples"]), load_ngram(folders["tuple_ngram"])
    return lambda text, tags: model.options(text, tags, tuple_lm, lm, config.options)


def phrase_stage(config: ExperimentConfig, texts: Texts, stages: Stages) -> Stage:
    bitext = texts.bitext("train")
    settings = config.phrases
    encoding = config.data.encoding

    def saved(table: PhraseTable, out: Path) -> Facts:
        table.save(out)
        return {"pairs": len(table.sources)}

    if settings.table:
        # Text from Moses's tokeniser has its bars escaped too.
        bars = not any(ESCAPED_BAR in word for side in bitext for word in side.types)
        paths = Path(settings.table), Path(settings.reordering_table) if settings.reordering_table else None
        needs = [contents_of(settings.table), contents_of(settings.reordering_table), bars, encoding]
        phrases = stages.run("phrases", needs, lambda out: saved(read_tables(*paths, encoding, bars), out))
    else:
        alignment = _alignment_stage(config, texts, stages)

        def build(out: Path) -> Facts:
            links = alignment.folder / LINKS_FILE
            return {"pairs": build_phrase_table(bitext, links, settings, out, work_folder(out))}

        phrases = stages.run("phrases", [alignment, settings], build, resumes=True)
    if config.write_tables:
        table = PhraseTable.load(phrases.folder)
        stages.run(
            "moses",
            [phrases],
            lambda out: write_tables(table, out / "phrase-table.gz", out / "reordering-table.gz"),
        )
    return phrases


def tuple_stage(config: ExperimentConfig, texts: Texts, stages: Stages) -> Stage:
    alignment = _alignment_stage(config, texts, stages)

    def build(out: Path) -> Facts:
        links = read_links(alignment.folder / LINKS_FILE, texts.bitext("train"))
        model, text = learn_tuple_model(
            texts.bitext("train"), texts.tags["train"], links, config.tuples, config.align.ibm1
        )
        model.save(out)
        text.write(out / TEXT_FILE)
        return {"pairs": len(model.table.sources), "patterns": len(model.patterns.sources)}

    return stages.run(
        "tuples", [alignment, *texts.translating("train"), config.tuples, config.align.ibm1], build
    )


def run_first_pass(
    config: ExperimentConfig, texts: Texts, stages: Stages, parts: dict[str, Stage], order: int
) -> FirstPass:
    """Tune the translator that is made of `parts` on dev, and decode dev and test."""

    def decoder(part: str, sentences: slice = slice(None)) -> Decoder:
        options_for = open_translator({name: stage.folder for name, stage in parts.items()}, config.decoder)
        tags = texts.tags[part]
        text = texts.bitext(part).source.select(sentences)
        return Decoder(options_for(text, None if tags is None else tags.select(sentences)), config.decoder)

    def tune(out: Path) -> Facts:
        objective = dev_objective(config, texts)
        weights, bleus = tune_decoder(decoder("dev"), objective, config.tuning(), work_folder(out))
        weights.save(out)
        return {"lm_feature": LM, "rounds": bleus}

    needs = [
        *parts.values(),
        *texts.translating("dev"),
        *texts.scoring("dev"),
        config.decoder,
        config.tuning(),
    ]
    tuned = stages.run(f"translator-{order}", needs, tune, resumes=True)

    def lists(part: str) -> Stage:
        def build(out: Path) -> None:
            (out / GRAPHS_FOLDER).mkdir(exist_ok=True)
            weights = read_weights(tuned.folder, "utf-8")
            count = len(texts.target(part))
            files = {first: work_folder(out) / f"{first}.npz" for first in range(0, count, _BLOCK_SENTENCES)}
            missing = [first for first, file in files.items() if not file.exists()]
            with ProgressBar(f"decoding {part}", count, min(missing, default=count)) as progress:
                for first in missing:
                    block = decoder(part, slice(first, first + _BLOCK_SENTENCES))
                    decoded = block.decode(weights, config.size, out / GRAPHS_FOLDER, first, progress.advance)
                    save_lists(replace(decoded, sentences=decoded.sentences + first), files[first])
            join_lists(list(files.values()), out / LISTS_FILE)

        needs = [tuned, *texts.translating(part), config.size]
        return stages.run(f"lists-{order}-{part}", needs, build, resumes=True)

    return FirstPass(tuned, lists("dev"), lists("test"), parts)


def _alignment_stage(config: ExperimentConfig, texts: Texts, stages: Stages) -> Stage:
    bitext = texts.bitext("train")
    links_file = config.align.file

    def build(out: Path) -> None:
        if not links_file:
            return align(bitext, config.align, out / LINKS_FILE, work_folder(out) / "round.npz")
        with open_output(out / LINKS_FILE, "wb") as file:
            file.writelines(import_links(Path(links_file), bitext, texts.kept, config.data.encoding))

    method = [contents_of(links_file), texts.kept.nonzero()[0].tolist()] if links_file else config.align
    return stages.run("alignment", [[side.fingerprint for side in bitext], method], build, resumes=True)
