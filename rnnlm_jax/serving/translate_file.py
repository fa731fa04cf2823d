"""`translate`: a file of new text through a finished experiment's system."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.files import PathLike, open_output, write_text
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.core.type_checks import type_checked
from rnnlm_jax.core.warning_log import recording_warnings
from rnnlm_jax.experiment.stages import Facts
from rnnlm_jax.experiment.texts import raw_text_options
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.metrics.preparation import chosen_options
from rnnlm_jax.metrics.references import same_length
from rnnlm_jax.metrics.significance import paired_test
from rnnlm_jax.models.loading import ModelSource, path_of
from rnnlm_jax.models.scoring import DYNAMIC_RATE
from rnnlm_jax.serving.translator import LoadedSystem
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.parallel import read_tags, require_short
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.sources import Text, as_file
from rnnlm_jax.translation.config import IN_SEARCH_BEAM, IN_SEARCH_HISTORY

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
        system: The name of the experiment's row whose weights were used.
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


@type_checked
@recording_warnings()
def translate(
    system: PathLike,
    text: Text,
    out: PathLike | None = None,
    *,
    lm: ModelSource | None = None,
    beam: int = IN_SEARCH_BEAM,
    history: int | None = IN_SEARCH_HISTORY,
    corrections: Text | None = None,
    dynamic_rate: float = DYNAMIC_RATE,
    tags: Text | None = None,
    write_graphs: bool = False,
    encoding: str = "utf-8",
    lm_encoding: str = "utf-8",
) -> TranslateResult:
    """Translate a text file with the best system of a finished experiment.

    Args:
        system: The experiment's folder.
        text: A file with one sentence a line, or a list of sentences, as `corrections` and `tags` may be too.
        out: The folder to write into. By default, a temporary one.
        lm: A forward model, or its path, to use inside the search in place of rescoring.
        beam: How many hypotheses `lm` scores for each number of covered words.
        history: With `lm`, hypotheses merge if this many last words agree. None compares all words.
        corrections: A file of corrected translations. A copy of `lm`, which must have a network, learns from
            each line once that sentence is translated.
        dynamic_rate: The learning rate for that.
        tags: A file of the text's tags, if the experiment had `tuples.tags`.
        write_graphs: Also write each sentence's word graph, as graphs/ID.wg.
        encoding: The encoding of the text, tags and corrections.
        lm_encoding: An ARPA file's encoding.

    Returns:
        A `TranslateResult`, whose `best` is the file of translations.

    Example:
        >>> print(rnnlm_jax.translate("my-experiment", "source.txt", "translated").best.read_text(), end="")
        where is the dining room ?
        good afternoon .
    """
    text, tags = as_file(text, "text", encoding), as_file(tags, "tags", encoding)
    corrections = as_file(corrections, "corrections", encoding)
    translator = LoadedSystem(system, lm, beam, history, dynamic_rate, lm_encoding)
    config = translator.config
    weights = translator.weights

    readable = translator.target_normalizer.readable
    is_raw = config.data.tokenize == "moses"

    def read(path: PathLike, normalizer: Normalizer) -> Sentences:
        if not len(lines := Sentences.of(normalizer.read(path, encoding))):
            raise empty_text_error(path)
        require_short(lines, path)
        return lines

    source = read(text, translator.source_normalizer)
    corrected = []
    translator.check_tags(tags is not None)
    tagged = None if tags is None else read_tags(tags, source, encoding)
    if corrections is not None:
        files = [list(lines.texts()) for lines in (source, read(corrections, Normalizer()))]
        corrected = same_length([text, corrections], files)[1]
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
    if write_graphs:
        writes.append(f"{GRAPHS_FOLDER}/[0-9]*.wg")

    def blocks(size: int) -> Iterator[tuple[int, Sentences, Sentences | None]]:
        for first in range(0, len(source), size):
            span = slice(first, first + size)
            yield first, source.select(span).compacted(), None if tagged is None else tagged.select(span)

    with OutputFolder(out, "translate", writes, [text, tags, corrections, path_of(lm)]) as folder:
        static = list[str]()
        best = list[str]()
        figures = dict[str, Any]()
        if corrected:
            for _, block, block_tags in blocks(_BLOCK_SENTENCES):
                static += map(readable, translator.lists(block, block_tags).best(weights))
        graphs = None
        if write_graphs:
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


def _gain(measures: Measures, learned: list[str], static: list[str], seed: int) -> Facts:
    """BLEU with and without learning from the corrections, and the p-value of the difference."""
    measure = measures.fast_bleu()
    statistics = [measure.statistics(np.arange(len(lines)), lines) for lines in (learned, static)]
    after, before = (float(measure.score(rows.sum(axis=0))) for rows in statistics)
    return {"bleu": after, "bleu_static": before, "p_value": paired_test(measure, static, learned, seed)}
