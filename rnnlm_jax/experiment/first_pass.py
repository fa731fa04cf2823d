"""The stages that give an experiment its N-best lists: our translator's, or those of the user's decoder."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rnnlm_jax.errors import UserError
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.stages import Facts, Stage, Stages, contents_of
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.references import warn_of_mismatch
from rnnlm_jax.ngram.storage import load_ngram
from rnnlm_jax.rescoring.config import DecoderOutput
from rnnlm_jax.rescoring.lists import Lists, decoders_weights, explained, lists_of
from rnnlm_jax.rescoring.sources import Source
from rnnlm_jax.rescoring.surface import Objective
from rnnlm_jax.rescoring.weights import Weights, listed, read_weights
from rnnlm_jax.translation.alignment import align, read_links, write_links
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.extraction import extract_phrases
from rnnlm_jax.translation.moses_tables import ESCAPED_BAR, read_tables, write_tables
from rnnlm_jax.translation.options import LM
from rnnlm_jax.translation.phrase_table import PhraseTable
from rnnlm_jax.translation.tuning import tune_decoder

log = logging.getLogger(__name__)

LISTS_FILE, LINKS_FILE, GRAPHS_FOLDER = "lists.npz", "alignment.txt", "graphs"
# Of Moses, old Moses, Thot, Joshua, cdec and HTK.
_LM_FEATURES = ("LM0", "lm", "lmw", "lm_0", "LanguageModel", "language")


class FirstPass(NamedTuple):
    tuned: Stage  # its folder has the weights, and its facts name the `lm_feature`
    dev: Stage
    test: Stage


def dev_objective(config: ExperimentConfig, texts: Texts) -> Objective:
    return Objective(config.tune.objective, Measures([list(texts.target("dev").texts())], MetricOptions()))


def phrase_stage(config: ExperimentConfig, texts: Texts, stages: Stages) -> Stage:
    bitext, settings, encoding = texts.bitext("train"), config.phrases, config.data.encoding
    of_text = [side.fingerprint for side in bitext]

    def aligned(out: Path) -> None:
        given = config.align.file
        links = (
            read_links(Path(given), bitext, texts.kept, encoding) if given else align(bitext, config.align)
        )
        write_links(links, bitext, out / LINKS_FILE)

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
        how = (
            [contents_of(config.align.file), texts.kept.nonzero()[0].tolist()]
            if config.align.file
            else config.align
        )
        alignment = stages.run("alignment", [of_text, how], aligned)

        def extracted(out: Path) -> Facts:
            links = read_links(alignment.folder / LINKS_FILE, bitext, texts.kept[texts.kept])
            return saved(extract_phrases(bitext, links, settings), out)

        phrases = stages.run("phrases", [alignment, settings], extracted)
    if config.write_tables:
        table = PhraseTable.load(phrases.folder)
        stages.run(
            "moses",
            [phrases],
            lambda out: write_tables(table, out / "phrase-table.gz", out / "reordering-table.gz"),
        )
    return phrases


def decoded(
    config: ExperimentConfig, texts: Texts, stages: Stages, phrases: Stage, ngram: Stage, order: int
) -> FirstPass:
    def decoder(part: str) -> Decoder:
        table, lm = PhraseTable.load(phrases.folder), load_ngram(ngram.folder)
        return Decoder(texts.bitext(part).source, table, lm, config.decoder)

    def tune(out: Path) -> Facts:
        weights, bleus = tune_decoder(decoder("dev"), dev_objective(config, texts), config.tuning())
        weights.save(out)
        return {"lm_feature": LM, "rounds": bleus}

    of_dev = [side.fingerprint for side in texts.bitext("dev")]
    tuned = stages.run(f"translator-{order}", [phrases, ngram, of_dev, config.decoder, config.tuning()], tune)

    def lists(part: str) -> Stage:
        def build(out: Path) -> None:
            (out / GRAPHS_FOLDER).mkdir()
            weights = read_weights(tuned.folder, "utf-8")
            decoder(part).decode(weights, config.size, out / GRAPHS_FOLDER).save(out / LISTS_FILE)

        return stages.run(
            f"lists-{order}-{part}", [tuned, texts.bitext(part).source.fingerprint, config.size], build
        )

    return FirstPass(tuned, lists("dev"), lists("test"))


def given(config: ExperimentConfig, texts: Texts, stages: Stages) -> FirstPass:
    """The weights are those that give the decoder's totals."""

    def needs(part: str) -> list[object]:
        files = (contents_of(getattr(kind, part)) for kind in (config.nbest, config.graphs))
        reading = replace(config.data, corpus=None, min_count=1, max_vocabulary=None)
        return [*files, reading, config.size, len(texts.target(part)), texts.lines[part]]

    def build_dev(out: Path) -> Facts:
        lists = _read_lists(config, texts, "dev")
        weights, name = decoders_weights(lists), _lm_feature(config.lm_feature, lists.names)
        weights.save(out)
        explained(lists, weights).save(out / LISTS_FILE)
        return {"lm_feature": name}

    def build_test(out: Path) -> None:
        lists, weights = _read_lists(config, texts, "test"), read_weights(dev.folder, "utf-8")
        if dev.facts["lm_feature"] not in [*lists.names, "none"]:
            raise UserError(
                f"The test lists lack {dev.facts['lm_feature']}. Give the same system's for dev and test."
            )
        explained(lists, weights).save(out / LISTS_FILE)

    dev = stages.run("lists-dev", [*needs("dev"), config.lm_feature], build_dev)
    return FirstPass(dev, dev, stages.run("lists-test", [dev, *needs("test")], build_test))


def _read_lists(config: ExperimentConfig, texts: Texts, part: str) -> Lists:
    nbest, graphs = getattr(config.nbest, part), getattr(config.graphs, part)
    source = Source(
        DecoderOutput([nbest] if nbest else [], graphs, size=config.size, encoding=config.data.encoding)
    )
    drawn = (one for sentence, graph in source.graphs() for one in source.draw(sentence, graph, Weights()))
    hypotheses = list(source.lists() if nbest else drawn)
    ids, target = source.sentences(need_all=True), texts.target(part)
    if len(ids) not in (len(target), texts.lines[part]):
        raise UserError(
            f"{nbest or graphs} has {len(ids):,} sentences, and {texts.files[part][-1]} has "
            f"{texts.lines[part]:,} "
            "lines. Give one reference line for each."
        )
    hypotheses = [one for one in hypotheses if one.sentence < ids[0] + len(target)]
    lists = lists_of(hypotheses, config.data.normalizer(), nbest or graphs)
    warn_of_mismatch(list(lists.best(Weights()).texts()), list(target.texts()), MetricOptions())
    return lists


def _lm_feature(typed: str | None, names: list[str]) -> str:
    found = [name for name in ([typed] if typed else _LM_FEATURES) if name in [*names, "none"]]
    if not found:
        raise UserError(
            "Which feature is the language model's? The lists have "
            f"{listed(dict.fromkeys(names[:-1])) or 'none'}. "
            "Name it with lm_feature=, or keep them all with lm_feature=none."
        )
    return found[0]
