"""Scoring sentences and files with any model, a block at a time."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain

import numpy as np

from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import PathLike, open_output
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.lm.perplexity import Perplexity, measure_for, score_blocks
from rnnlm_jax.lm.protocols import LanguageModel, direction_of
from rnnlm_jax.text.reading import END, empty_text_error, existing_file
from rnnlm_jax.text.vocabulary import OOV_ID

SENTENCES_FILE = "sentences.txt"
WORDS_FILE = "words.jsonl"
DYNAMIC_RATE = 0.07
_BLOCK_TOKENS = 1 << 16


@dataclass(frozen=True)
class SentenceScore:
    """One sentence's scores, token by token.

    Attributes:
        words: The tokens as the model read them, ending with `</s>`.
        log10_probs: Each token's log10 probability. An unknown word gets -7 from a network, and that of
            `<unk>` from an n-gram model.
        oov: Whether each token is outside the vocabulary.
        log10_prob: The sum of `log10_probs`, so with `</s>` and unknown words.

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
        """The whole sentence's, with `</s>` and the words outside the vocabulary."""
        return sum(self.log10_probs)


def score(model: LanguageModel, sentences: Iterable[str]) -> Iterator[SentenceScore]:
    """Score sentences token by token, in bounded memory.

    Args:
        model: Any model. Its normalizer splits the sentences into words.
        sentences: Strings without sentence marks. An empty one is scored as `</s>` alone.

    Returns:
        An iterator with a `SentenceScore` for each string, in order. Scores are log10 probabilities.

    Example:
        >>> model = rnnlm_jax.load("my-ngram")
        >>> fluent, garbled = rnnlm_jax.score(model, ["we need a quiet room .", "we a need room quiet ."])
        >>> round(fluent.log10_prob, 1), round(garbled.log10_prob, 1)
        (-1.3, -16.1)
    """
    if isinstance(sentences, str):
        raise TypeError("score() takes a list of sentences: pass [sentence] to score just one.")
    tokens = ([*words, END] for words in model.normalizer.sentences(sentences))
    return (entry for scored in scored_blocks(model, tokens) for entry in _by_sentence(*scored))


def evaluate(
    model: LanguageModel,
    text: PathLike,
    out: PathLike | None = None,
    *,
    encoding: str = "utf-8",
    per_word: bool = False,
    dynamic: bool = False,
    dynamic_rate: float | None = None,
) -> Perplexity:
    """Measure a model's perplexity on a text file.

    Args:
        model: Any model.
        text: A file with one sentence a line. Empty lines are skipped.
        out: A folder for result.json and sentences.txt, which has each line's log10 probability with `</s>`
            and unknown words. By default, nothing is written.
        encoding: The file's encoding.
        per_word: Also write each token's log10 probability, to words.jsonl in `out`.
        dynamic: Let a copy of the model learn from each sentence after scoring it. It needs a network.
        dynamic_rate: The learning rate for that, by default 0.07.

    Returns:
        A `Perplexity`, whose `perplexity` is per token, with `</s>` and without unknown words.

    Example:
        >>> result = rnnlm_jax.evaluate(rnnlm_jax.load("my-ngram"), "test.txt")
        >>> round(result.perplexity, 1), result.tokens, result.oovs
        (1.7, 14, 1)
    """
    existing_file(text)
    require(dynamic or dynamic_rate is None, "dynamic_rate", dynamic_rate, "left out without dynamic=true")
    rate = DYNAMIC_RATE if dynamic_rate is None else dynamic_rate
    if dynamic:
        from rnnlm_jax.models.dynamic import learning_copy  # JAX takes seconds to import.

        model = learning_copy(model, rate)
    writes = [SENTENCES_FILE, WORDS_FILE] if per_word else [SENTENCES_FILE]
    tokens = ([*words, END] if words else [] for words in model.normalizer.read(text, encoding))
    totals = Perplexity(measure=measure_for(direction_of(model)))
    with ExitStack() as claim:
        folder = None if out is None else claim.enter_context(OutputFolder(out, "eval", writes, [text]))
        with ExitStack() as opened:
            files = {}
            if folder:
                files = {name: opened.enter_context(open_output(folder.staged(name))) for name in writes}
            for block, ids, log10_probs in scored_blocks(model, tokens):
                totals = totals.plus(ids, log10_probs)
                if file := files.get(SENTENCES_FILE):
                    file.writelines(f"{total:.6f}\n" for total in _line_totals(block, log10_probs))
                if file := files.get(WORDS_FILE):
                    entries = _by_sentence(block, ids, log10_probs.astype(np.float64).round(6))
                    file.writelines(json.dumps(vars(entry)) + "\n" for entry in entries)
        if not totals.tokens:
            raise empty_text_error(text)
        if folder:
            folder.commit(totals.as_dict() | ({"dynamic_rate": rate} if dynamic else {}))
    return totals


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


def _line_totals(block: list[list[str]], log10_probs: np.ndarray) -> list[float]:
    lines = np.repeat(np.arange(len(block)), [len(tokens) for tokens in block])
    return np.bincount(lines, log10_probs, len(block)).tolist()


def _by_sentence(block: list[list[str]], ids: np.ndarray, log10_probs: np.ndarray) -> Iterator[SentenceScore]:
    values = log10_probs.tolist()
    unknown = (ids == OOV_ID).tolist()
    start = 0
    for tokens in block:
        end = start + len(tokens)
        yield SentenceScore(tokens, values[start:end], unknown[start:end])
        start = end
