"""The stages that take an experiment's N-best lists from the user's decoder."""

from dataclasses import replace
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.experiment.config import ExperimentConfig, GivenOutput
from rnnlm_jax.experiment.first_pass import LISTS_FILE, FirstPass
from rnnlm_jax.experiment.stages import Facts, Stages, contents_of
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.metrics.references import warn_of_mismatch
from rnnlm_jax.rescoring.config import DecoderOutput
from rnnlm_jax.rescoring.lists import Lists, decoders_weights, explained, lists_of
from rnnlm_jax.rescoring.sources import Source
from rnnlm_jax.rescoring.weights import Weights, listed, read_weights
from rnnlm_jax.text.transcripts import Transcripts

# Of Moses, old Moses, Thot, Joshua, cdec and HTK.
_LM_FEATURES = ("LM0", "lm", "lmw", "lm_0", "LanguageModel", "language")


def given_lists(config: ExperimentConfig, texts: Texts, stages: Stages) -> FirstPass:
    """The weights are those that give the decoder's totals."""

    def needs(part: str) -> list[object]:
        files = (contents_of(getattr(kind, part)) for kind in (config.nbest, config.graphs))
        reading = replace(config.data, corpus=None, min_count=1, max_vocabulary=None)
        return [
            *files,
            reading,
            config.size,
            len(texts.target(part)),
            texts.lines[part],
            *(texts.utterances[part] or ()),
        ]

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

    # Revision 1 took some graphs' marks, scores and source factors for words.
    revision = 1 if config.graphs == GivenOutput() else 2
    dev = stages.run("lists-dev", [*needs("dev"), config.lm_feature], build_dev, revision=revision)
    return FirstPass(
        dev, dev, stages.run("lists-test", [dev, *needs("test")], build_test, revision=revision), {}
    )


def _read_lists(config: ExperimentConfig, texts: Texts, part: str) -> Lists:
    nbest, graphs = getattr(config.nbest, part), getattr(config.graphs, part)
    source = Source(
        DecoderOutput([nbest] if nbest else [], graphs, size=config.size, encoding=config.data.encoding)
    )
    drawn = (one for sentence, graph in source.graphs() for one in source.draw(sentence, graph, Weights()))
    hypotheses = list(source.lists() if nbest else drawn)
    ids, target = source.sentences(need_all=True), texts.target(part)
    if (keyed := texts.utterances[part]) and (own := source.utterances()):
        # The lists take the order of the text.
        numbers = Transcripts(nbest or graphs, list(map(str, own.values())), list(own))
        wanted = numbers.of(keyed[: len(target)], texts.files[part][-1])
        places = {int(number): place for place, number in enumerate(wanted)}
        hypotheses = [
            replace(one, sentence=places[one.sentence]) for one in hypotheses if one.sentence in places
        ]
        ids = list(range(len(target)))
    if len(ids) not in (len(target), texts.lines[part]):
        raise UserError(
            f"{nbest or graphs} has {len(ids):,} sentences, and {texts.files[part][-1]} has "
            f"{texts.lines[part]:,} "
            "lines. Give one reference line for each."
        )
    hypotheses = [one for one in hypotheses if one.sentence < ids[0] + len(target)]
    lists = lists_of(hypotheses, config.data.normalizer(), nbest or graphs)
    warn_of_mismatch(list(lists.best(Weights()).texts()), list(target.texts()), config.metrics)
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
