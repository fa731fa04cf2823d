"""Scoring sentences and files with any model, a block at a time."""

import json
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import dataclass
from itertools import chain, islice, repeat, tee
from operator import attrgetter
from typing import IO, Any, cast

import numpy as np

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import open_output
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.pair_models import PairModel
from rnnlm_jax.lm.perplexity import Perplexity, as_counted, measure_for, score_blocks
from rnnlm_jax.lm.protocols import LanguageModel, PairScorer, direction_of
from rnnlm_jax.lm.suitability import normalizer_for_text
from rnnlm_jax.models.config import DYNAMIC_RATE, EvaluateArguments
from rnnlm_jax.models.line_scores import LineScores, checked_columns, formatted_lines
from rnnlm_jax.models.loading import name_of, needs_source_error, opened
from rnnlm_jax.models.pretrained import Pretrained, PretrainedModel
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.coverage import TextOptions, too_many_unknown
from rnnlm_jax.text.encoded_lines import EncodedLines, encode_blocks
from rnnlm_jax.text.parallel import source_lines
from rnnlm_jax.text.reading import END, empty_text_error
from rnnlm_jax.text.sources import checked_strings
from rnnlm_jax.text.text_files import TextFiles, as_sides
from rnnlm_jax.text.vocabulary import OOV_ID

SENTENCES_FILE = "sentences.txt"
WORDS_FILE = "words.jsonl"
_BLOCK_TOKENS = 1 << 16
_BLOCK_SENTENCES = 4096
_Scorable = LanguageModel | PretrainedModel


@dataclass(frozen=True)
class SentenceScore:
    """One sentence's scores, token by token.

    Attributes:
        words: The tokens as the model read them, ending with `</s>` if that was scored.
        log10_probs: Each token's log10 probability. An unknown word gets -7 from a network, and that of
            `<unk>` from an n-gram model.
        oov: Whether each token is outside the vocabulary.
        log10_prob: The sum of `log10_probs`, so with unknown words.
        cross_entropy: The same in bits per token. It is infinite if there are no tokens.

    Example:
        >>> (sentence,) = rnnlm_jax.score(rnnlm_jax.load("my-run"), ["a cheap room"])
        >>> sentence.words, sentence.oov
        (['a', 'cheap', 'room', '</s>'], [False, True, False, False])
        >>> sentence.log10_probs[1]
        -7.0
    """

    words: list[str]
    log10_probs: list[float]
    oov: list[bool]

    @property
    def log10_prob(self) -> float:
        """The whole sentence's, with the words outside the vocabulary."""
        return sum(self.log10_probs)

    @property
    def cross_entropy(self) -> float:
        """In bits per token, with the words outside the vocabulary."""
        return -self.log10_prob / math.log10(2) / len(self.words) if self.words else math.inf


def score(
    model: LanguageModel | PretrainedModel, sentences: Iterable[str], *, end: bool = True
) -> Iterator[SentenceScore]:
    """Score sentences token by token, in bounded memory.

    Args:
        model: Any model. Its normalizer splits the sentences into words.
        sentences: Strings without sentence marks. An empty one is scored as `</s>` alone.
        end: Whether to score `</s>`. Without it, each string is scored as the start of a sentence, which
            needs a model that reads forward.

    Returns:
        An iterator with a `SentenceScore` for each string, in order. Scores are log10 probabilities.

    Example:
        >>> model = rnnlm_jax.load("my-ngram")
        >>> fluent, garbled = rnnlm_jax.score(model, ["we need a quiet room .", "we a need room quiet ."])
        >>> round(fluent.log10_prob, 1), round(garbled.log10_prob, 1)
        (-1.3, -16.1)
    """
    if isinstance(model := opened(model), PairScorer):
        raise needs_source_error(model)
    if isinstance(model, PretrainedModel):
        return _pretrained_scores(model, iter(checked_strings(sentences, "sentences")))
    require(
        end or direction_of(model) == "forward", "end", end, "True for a model that does not read forward"
    )
    tokens = (
        [*words, END] for words in model.normalizer.running_text(checked_strings(sentences, "sentences"))
    )
    scores = (
        entry
        for block, ids, log10_probs in scored_blocks(model, tokens)
        for entry in _by_sentence(block, as_counted(model, ids), log10_probs)
    )
    return (
        scores if end else (SentenceScore(*(each[:-1] for each in vars(entry).values())) for entry in scores)
    )


def _pretrained_scores(model: PretrainedModel, sentences: Iterator[str]) -> Iterator[SentenceScore]:
    while block := [sentence.replace("\n", " ") for sentence in islice(sentences, _BLOCK_SENTENCES)]:
        lines, log10_probs = model.score_lines("\n".join(block), keep_tokens=True)
        assert lines.tokens is not None
        yield from _by_sentence(lines.tokens, lines.ids, log10_probs)


@takes(EvaluateArguments)
def evaluate(arguments: EvaluateArguments) -> Perplexity:
    """Measure a model's perplexity on a text.

    Without `out`, nothing is written. With `columns`, `general_lm` or `stream`, too many unknown words give
    only a warning, since each line's figures are right.

    Returns:
        A `Perplexity`, whose `perplexity` is per token, with `</s>` and without unknown words.

    Example:
        >>> result = rnnlm_jax.evaluate(rnnlm_jax.load("my-ngram"), "test.txt")
        >>> round(result.perplexity, 1), result.tokens, result.oovs
        (1.7, 14, 1)
    """
    text = arguments.options.text(arguments.text, "text", arguments.encoding)
    model = opened(arguments.model)
    general_lm = None if arguments.general_lm is None else opened(arguments.general_lm)
    stream, options = arguments.stream, arguments.options
    source = None if arguments.source is None else options.text(arguments.source, "source", text.encoding)
    _check_source(source, model, general_lm)
    inputs = [*text.files, *(source.files if source else ())]
    sources = None
    if source is not None:
        source, text = as_sides(source, text)
        sources = source_lines(source, text)
        model, general_lm = (_suited(one, source, text, options) for one in (model, general_lm))
    is_by_line = bool(arguments.columns or general_lm or stream)
    columns = checked_columns(arguments.columns, general_lm is not None)
    rate = DYNAMIC_RATE if arguments.dynamic_rate is None else arguments.dynamic_rate
    if arguments.dynamic:
        require(sources is None, "dynamic", "true", "left out with source=")
        from rnnlm_jax.models.dynamic import learning_copy  # JAX takes seconds to import.

        model = learning_copy(cast(LanguageModel, model), rate)
    writes = [SENTENCES_FILE, WORDS_FILE] if arguments.per_word else [SENTENCES_FILE]
    totals = Perplexity(measure=measure_for(direction_of(model)))
    words = unknown_words = 0
    with ExitStack() as claim:
        folder = (
            None
            if arguments.out is None
            else claim.enter_context(OutputFolder(arguments.out, "eval", writes, inputs))
        )
        with ExitStack() as files:
            sinks: list[tuple[str, IO[str]]] = [] if stream is None else [(writes[-1], stream)]
            if folder:
                sinks += [(name, files.enter_context(open_output(folder.staged(name)))) for name in writes]
            for scores, general in _scored_text(
                model, general_lm, text, arguments.per_word, options, sources
            ):
                ids = scores.lines.ids
                if not isinstance(model, Pretrained):
                    ids = np.delete(ids, np.cumsum(scores.tokens[scores.tokens > 0]) - 1)
                words, unknown_words = words + len(ids), unknown_words + int((ids == OOV_ID).sum())
                totals = totals.plus(scores.lines.ids, scores.log10_probs, scores.lines.words)
                for name, sink in sinks:
                    sink.writelines(
                        _json_lines(scores)
                        if name == WORDS_FILE
                        else formatted_lines(columns, scores, general)
                    )
                if stream is not None:
                    stream.flush()
        if not totals.tokens:
            raise empty_text_error(text.name)
        if problem := too_many_unknown(text.name, unknown_words, words, options.max_oov):
            if not is_by_line:
                raise UserError(problem)
            warn(
                f"{text}: {totals.oovs:,} of {totals.tokens:,} tokens are unknown, and left out of "
                "perplexity."
            )
        if folder:
            by_words = {"words": totals.words, f"word_{totals.measure}": totals.word_perplexity}
            folder.commit(totals.as_dict() | by_words | ({"dynamic_rate": rate} if arguments.dynamic else {}))
    return totals


def _check_source(source: TextFiles | None, *models: Any) -> None:
    readers = [model for model in models if isinstance(model, PairScorer)]
    if readers and source is None:
        raise UserError(f"{name_of(readers[0])} scores a text given its source. Add source=FILE.")
    require(bool(readers) or source is None, "source", source, "left out: the model reads no source")


def _suited(model: Any, source: TextFiles, text: TextFiles, options: TextOptions) -> Any:
    """The `model`, which if it is one of ours that reads the source must suit both files."""
    if isinstance(model, PairModel):
        model = model.in_own_case() if options.match_case else model
        for file, is_source in ((source, True), (text, False)):
            model.require_suited(file.name, file.lines(), is_source, options)
    return model


def _scored_text(
    model: _Scorable,
    general_lm: _Scorable | None,
    text: TextFiles,
    keep_tokens: bool,
    options: TextOptions,
    sources: Iterator[str] | None,
) -> Iterator[tuple[LineScores, LineScores | None]]:
    """Each block of the file's lines under `model`, and under any `general_lm`."""

    def scored(model: _Scorable, blocks: Iterator[str], reads_ahead: bool) -> Iterator[LineScores]:
        if isinstance(model, PairScorer):
            own, score_lines = unread_sources.pop(), cast(PairModel, model).score_lines
            return (
                LineScores(*score_lines(block, keep_tokens, list(islice(own, block.count("\n") + 1))))
                for block in blocks
            )
        if isinstance(model, PretrainedModel):
            return (LineScores(*model.score_lines(block, keep_tokens)) for block in blocks)
        normalizer = normalizer_for_text(model, text.name, opening, options)
        encoded = encode_blocks(blocks, normalizer, model.vocabulary, str(text), keep_tokens)
        encoded = _one_ahead(encoded) if reads_ahead else encoded
        return (
            LineScores(lines._replace(ids=as_counted(model, ids)), scores)
            for lines, ids, scores in score_blocks(model, encoded, attrgetter("ids"))
        )

    unread_sources = list(tee(sources or (), sum(isinstance(one, PairScorer) for one in (model, general_lm))))
    blocks = text.blocks()
    # Only what has arrived is looked at, since a pipe's writer may be waiting for its scores.
    first_blocks = list(islice(blocks, 1))
    opening = "".join(first_blocks).split("\n")
    blocks = chain(first_blocks, blocks)
    if general_lm is None:
        # A thread that waits for a pipe could not be stopped.
        return zip(scored(model, blocks, text.is_on_disk), repeat(None))
    first, second = tee(blocks)
    return zip(scored(model, first, False), scored(general_lm, second, False), strict=True)


def _one_ahead(blocks: Iterator[EncodedLines]) -> Iterator[EncodedLines]:
    """Another thread makes each block while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        # The context has the list of warnings.
        context = copy_context()

        def make_next() -> EncodedLines | None:
            return context.run(lambda: next(blocks, None))

        coming = pool.submit(make_next)
        while (block := coming.result()) is not None:
            coming = pool.submit(make_next)
            yield block


def scored_blocks(
    model: LanguageModel, sentences: Iterable[list[str]]
) -> Iterator[tuple[list[list[str]], np.ndarray, np.ndarray]]:
    """Yield blocks of `sentences`, each with its ids [tokens] and their log10 probabilities [tokens]."""

    def blocks() -> Iterator[list[list[str]]]:
        block, size = [], 0
        for tokens in sentences:
            block.append(tokens)
            size += len(tokens) or 1
            if size >= _BLOCK_TOKENS:
                yield block
                block, size = [], 0
        if block:
            yield block

    return score_blocks(model, blocks(), lambda block: model.vocabulary.encode(chain.from_iterable(block)))


def _json_lines(scores: LineScores) -> Iterator[str]:
    ids, tokens = scores.lines.ids, scores.lines.tokens
    assert tokens is not None
    entries = _by_sentence(tokens, ids, scores.log10_probs.astype(np.float64).round(6))
    return (json.dumps(vars(entry)) + "\n" for entry in entries)


def _by_sentence(block: list[list[str]], ids: np.ndarray, log10_probs: np.ndarray) -> Iterator[SentenceScore]:
    values = log10_probs.tolist()
    unknown = (ids == OOV_ID).tolist()
    start = 0
    for tokens in block:
        end = start + len(tokens)
        yield SentenceScore(tokens, values[start:end], unknown[start:end])
        start = end
