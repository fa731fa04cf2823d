"""`translate`: a file of new text through a finished experiment's system."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import open_output, user_path, write_lines, write_text
from rnnlm_jax.experiment.texts import raw_text_options
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.preparation import chosen_options
from rnnlm_jax.metrics.references import read_sentences, same_length
from rnnlm_jax.metrics.significance import paired_test
from rnnlm_jax.models.loading import open_scorer, path_of
from rnnlm_jax.models.safetensors_file import is_safetensors
from rnnlm_jax.serving.config import TranslateArguments
from rnnlm_jax.serving.translator import LoadedSystem
from rnnlm_jax.store.kinds import EXPERIMENT, RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.parallel import read_tags, require_short
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.sources import as_file
from rnnlm_jax.text.text_files import TextFiles, open_text
from rnnlm_jax.training.selection import model_in

BEST_FILE = "best.txt"
NBEST_FILE = "nbest.txt"
STATIC_FILE = "static.txt"
GRAPHS_FOLDER = "graphs"
_BLOCK_SENTENCES = 1000


@dataclass(frozen=True)
class TranslateResult:
    """What `translate` wrote. BLEU is from 0 to 100, and the last three fields are None without corrections.

    Attributes:
        folder: Where best.txt, nbest.txt and result.json were written.
        sentences: How many lines were translated.
        system: The name of the experiment's row whose weights were used, or of the attention model.
        best: The file of translations, with a line for each input line.
        bleu: Their BLEU against the corrections.
        bleu_static: The BLEU of the translations made without learning, static.txt.
        p_value: The two-sided paired bootstrap test of those two.

    Example:
        >>> result = rnnlm_jax.translate("my-experiment", "source.txt", "translated")
        >>> result.sentences, result.best.name, result.bleu
        (2, 'best.txt', None)
    """

    folder: Path
    sentences: int
    system: str
    best: Path
    bleu: float | None = None
    bleu_static: float | None = None
    p_value: float | None = None


@takes(TranslateArguments)
def translate(arguments: TranslateArguments) -> TranslateResult:
    """Translate a text file with the best system of a finished experiment, or with an attention model.

    Returns:
        A `TranslateResult`, whose `best` is the file of translations.

    Example:
        >>> print(rnnlm_jax.translate("my-experiment", "source.txt", "translated").best.read_text(), end="")
        where is the dining room ?
        good afternoon .
    """
    encoding = arguments.encoding
    text = open_text(arguments.text, "text", encoding, arguments.field, arguments.verbatim)
    tags, corrections = as_file(arguments.tags, "tags", encoding), None
    if arguments.corrections is not None:
        corrections = open_text(arguments.corrections, "corrections", encoding, None, arguments.verbatim)
    is_experiment = holds(system := user_path(arguments.system), EXPERIMENT)
    if not is_experiment and (holds(run := model_in(system), RUN) or is_safetensors(run)):
        return _by_beam_search(run, text, arguments)
    require(
        arguments.lm is not None or arguments.beam is None, "beam", arguments.beam, "left out without lm="
    )
    translator = LoadedSystem(arguments, arguments.lm_encoding)
    config = translator.config
    weights = translator.weights

    readable = translator.target_normalizer.readable
    is_raw = config.data.tokenize == "moses"

    def read(given: TextFiles, normalizer: Normalizer) -> Sentences:
        if not len(lines := Sentences.of(normalizer.sentences(given.lines(), given.name))):
            raise empty_text_error(given.name)
        require_short(lines, given.name)
        return lines

    source = read(text, translator.source_normalizer)
    corrected = []
    translator.check_tags(tags is not None)
    tagged = None if tags is None else read_tags(tags, source, encoding)
    if corrections is not None:
        files = [list(lines.texts()) for lines in (source, read(corrections, Normalizer()))]
        corrected = same_length([text.name, corrections.name], files)[1]
        corrected += [""] * (len(source) - len(corrected))
        references = (
            corrected if is_raw else list(map(" ".join, translator.target_normalizer.sentences(corrected)))
        )
        if is_raw:
            options = raw_text_options(config.metrics, config.data, [references])
        else:
            options = chosen_options(config.metrics, [references], needs_words=False)
        translator.start_learning()
    writes = [BEST_FILE, NBEST_FILE]
    if corrected:
        writes.append(STATIC_FILE)
    if arguments.write_graphs:
        writes.append(f"{GRAPHS_FOLDER}/[0-9]*.wg")

    def blocks(size: int) -> Iterator[tuple[int, Sentences, Sentences | None]]:
        for first in range(0, len(source), size):
            span = slice(first, first + size)
            yield first, source.select(span).compacted(), None if tagged is None else tagged.select(span)

    inputs = [*text.files, tags, *(corrections.files if corrections else ()), path_of(arguments.lm)]
    with OutputFolder(arguments.out, "translate", writes, inputs) as folder:
        static = list[str]()
        best = list[str]()
        figures = dict[str, Any]()
        if corrected:
            for _, block, block_tags in blocks(_BLOCK_SENTENCES):
                static += map(readable, translator.lists(block, block_tags).best(weights))
        graphs = None
        if arguments.write_graphs:
            graphs = folder.staged(GRAPHS_FOLDER)
            graphs.mkdir()
        with open_output(folder.staged(NBEST_FILE)) as nbest:
            for first, block, block_tags in blocks(1 if corrected else _BLOCK_SENTENCES):
                lists = translator.lists(block, block_tags, graphs, first)
                if is_raw:
                    lists = replace(lists, hypotheses=list(map(readable, lists.hypotheses)))
                best += lists.best(weights)
                nbest.writelines(lists.ranked_lines(weights, first))
                if corrected:
                    translator.learn(corrected[first])
        write_text(folder.staged(BEST_FILE), "".join(f"{line}\n" for line in best))
        if corrected:
            write_text(folder.staged(STATIC_FILE), "".join(f"{line}\n" for line in static))
            figures = _gain(Measures([references], options), best, static, config.seed)
        folder.commit({"sentences": len(source), "system": translator.name} | figures)
    return TranslateResult(folder.path, len(source), translator.name, folder.path / BEST_FILE, **figures)


def _by_beam_search(run: Path, text: TextFiles, arguments: TranslateArguments) -> TranslateResult:
    from rnnlm_jax.neural.attention.model import AttentionModel  # JAX takes seconds to import.

    for key in ("lm", "corrections", "tags", "write_graphs"):
        require(not (value := getattr(arguments, key)), key, value, "left out: system= is no experiment")
    if not isinstance(model := open_scorer(run), AttentionModel):
        raise UserError(f"{run} is a language model. Give an attention model's or an experiment's folder.")
    lines = read_sentences(text).lines
    with OutputFolder(arguments.out, "translate", [BEST_FILE], [*text.files, run]) as folder:
        write_lines(folder.staged(BEST_FILE), model.translate(lines, arguments.beam))
        folder.commit({"sentences": len(lines), "system": model.name})
    return TranslateResult(folder.path, len(lines), model.name, folder.path / BEST_FILE)


def _gain(measures: Measures, learned: list[str], static: list[str], seed: int) -> dict[str, float]:
    """BLEU with and without learning from the corrections, and the p-value of the difference."""
    measure = measures.fast_bleu()
    statistics = [measure.statistics(np.arange(len(lines)), lines) for lines in (learned, static)]
    after, before = (float(measure.score(rows.sum(axis=0))) for rows in statistics)
    return {"bleu": after, "bleu_static": before, "p_value": paired_test(measure, static, learned, seed)}
