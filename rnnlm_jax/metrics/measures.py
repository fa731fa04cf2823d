"""Each metric as statistics that add up over sentences, and a score from their sum."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein
from sacrebleu.metrics import BLEU, CHRF, TER

from rnnlm_jax.metrics.config import MetricOptions, composed
from rnnlm_jax.metrics.ngrams import ReferenceNgrams, Words, bleu, chrf, chrf_statistics, nist
from rnnlm_jax.text.scripts import needs_no_spaces, unsegmented_script

# These mean nothing for a text without spaces.
ON_WORDS = ("wer", "per")
ON_CHARACTERS = ("chrf", "chrfpp", "cer")
_ASIAN_TER = {"normalized": True, "asian_support": True}
_BLOCK_HYPOTHESES = 5000


class Measure(NamedTuple):
    """One metric: its sufficient statistics for each sentence, and its score from their sum."""

    of_block: Callable[[np.ndarray, Sequence[str]], Any]  # as `statistics`, for a bounded number
    score: Callable[[np.ndarray], Any]  # from the sum of the statistics
    signature: str
    sentence_score: Callable[[np.ndarray], Any] | None = None  # if `score` does not suit one sentence

    def statistics(self, sentences: np.ndarray, hypotheses: Sequence[str]) -> np.ndarray:
        """A row for each of `hypotheses`, which translate those `sentences`."""
        blocks = (
            slice(first, first + _BLOCK_HYPOTHESES) for first in range(0, len(sentences), _BLOCK_HYPOTHESES)
        )
        return np.concatenate(
            [np.array(self.of_block(sentences[block], hypotheses[block]), float) for block in blocks]
        )


class _Ter(TER):
    """sacreBLEU's TER, which changes to our compiled search once the input proves large enough to pay."""

    # sacreBLEU fills this many edit-distance cells in a fraction of the second that Numba takes to start.
    _interpreted_cells_left = 3000

    def _compute_segment_statistics(self, hypothesis: str, ref_kwargs: dict[str, Any]) -> list[float]:
        words, references = hypothesis.split(), ref_kwargs["ref_words"]
        self._interpreted_cells_left -= len(words) * sum(map(len, references))
        if self._interpreted_cells_left >= 0:
            return super()._compute_segment_statistics(hypothesis, ref_kwargs)
        from rnnlm_jax.metrics.ter import count_edits

        ids = {word: number for number, word in enumerate(words)}
        hypothesis_ids, *all_reference_ids = (
            np.array([ids.get(word, -1) for word in side], np.int32) for side in (words, *references)
        )
        return [
            min(count_edits(hypothesis_ids, reference_ids) for reference_ids in all_reference_ids),
            _mean_length(references),
        ]


class Measures:
    """All metrics against the lines of some reference files, under options that `chosen_options` gave."""

    def __init__(self, files: Sequence[Sequence[str]], options: MetricOptions) -> None:
        self._files = files
        self._options = options
        self._punctuation = "|punctuation:ignored" if options.ignore_punctuation else ""
        case = "lc" if options.lowercase else "mixed"
        self._settings = f"nrefs:{len(files)}|case:{case}|tok:{options.tokenize}{self._punctuation}"

    @cached_property
    def _references(self) -> list[list[list[str]]]:
        return [list(map(self._options.words, lines)) for lines in zip(*self._files, strict=True)]

    @cached_property
    def _ngrams(self) -> ReferenceNgrams:
        return ReferenceNgrams(self._references)

    def __getitem__(self, name: str) -> Measure:
        return _METRICS[name](self)

    def _bleu(self) -> Measure:
        measure = self._of_sacrebleu(BLEU, lowercase=self._options.lowercase, tokenize=self._options.tokenize)
        # As in `sentence_bleu`, the orders that a short sentence lacks do not count.
        from_statistics = BLEU(tokenize="none", effective_order=True)._compute_score_from_stats
        return measure._replace(sentence_score=lambda row: from_statistics(row.tolist()).score)

    def _ter(self) -> Measure:
        # TER splits at spaces unless it is told of these scripts.
        return self._of_sacrebleu(_Ter, **(_ASIAN_TER if unsegmented_script(self._files[0]) else {}))

    def _meteor(self) -> Measure:
        variant = f"|variant:NLTK {version('nltk')}, exact and Porter-stem matches, no synonyms, no case"
        return self._by_sentence(_meteor(), variant)

    def fast_bleu(self) -> Measure:
        """BLEU equal to sacreBLEU's, vectorised for N-best lists. Its `score` takes many sums at once."""
        return self._on_words(self._ngrams.bleu_statistics, bleu)

    def _chrf(self, word_order: int = 0) -> Measure:
        """chrF or chrF++ equal to sacreBLEU's, vectorised for N-best lists."""
        references = [lines[:1] for lines in self._files]
        metric = CHRF(references=references, lowercase=bool(self._options.lowercase), word_order=word_order)

        def units(lines: Iterable[str]) -> list[Sequence[Words]]:
            segments = [metric._preprocess_segment(self._prepared(line)) for line in lines]
            characters = ["".join(segment.split()) for segment in segments]
            return (
                [characters, list(map(metric._remove_punctuation, segments))] if word_order else [characters]
            )

        def of_block(sentences: np.ndarray, hypotheses: Sequence[str]) -> Any:
            # An index of all the references' characters would take hundreds of bytes for each.
            needed, places = np.unique(sentences, return_inverse=True)
            wanted = [units(lines[at] for at in needed) for lines in self._files]
            return chrf_statistics(wanted, places, units(hypotheses))

        return Measure(of_block, chrf, f"{metric.get_signature()}{self._punctuation}")

    def _prepared(self, line: str) -> str:
        """A line as sacreBLEU is given it."""
        return " ".join(self._options.words(line)) if self._options.ignore_punctuation else composed(line)

    def _character_errors(self) -> Measure:
        has_spaces = not needs_no_spaces(self._files[0])
        characters = partial(self._options.characters, has_spaces=has_spaces)
        references = [list(map(characters, lines)) for lines in zip(*self._files, strict=True)]

        def of_block(sentences: np.ndarray, hypotheses: Sequence[str]) -> Any:
            return list(map(_edits, map(characters, hypotheses), map(references.__getitem__, sentences)))

        spaces = "counted" if has_spaces else "ignored"
        return Measure(of_block, _percent, re.sub(r"tok:[^|]*", f"spaces:{spaces}", self._settings))

    def _on_words(
        self, statistics: Callable[..., Any], score: Callable[..., Any], variant: str = ""
    ) -> Measure:
        def of_block(sentences: np.ndarray, hypotheses: Sequence[str]) -> Any:
            return statistics(sentences, list(map(self._options.words, hypotheses)))

        return Measure(of_block, score, self._settings + variant)

    def _by_sentence(self, ratio: Callable[..., tuple[float, float]], variant: str = "") -> Measure:
        """A metric in percent, from a `ratio` that gives each sentence's numerator and denominator."""

        def statistics(sentences: np.ndarray, hypotheses: Sequence[Words]) -> Any:
            return list(map(ratio, hypotheses, (self._references[sentence] for sentence in sentences)))

        return self._on_words(statistics, _percent, variant)

    def _of_sacrebleu(self, kind: Any, **settings: Any) -> Measure:
        """A sacreBLEU metric. It is given the raw text, so that its signature holds.

        sacreBLEU gives each sentence's statistics only through private methods.
        """
        metric = kind(references=[lines[:1] for lines in self._files], **settings)

        # A sentence's n-grams take much memory, and its hypotheses mostly come together.
        @lru_cache(maxsize=128)
        def references(sentence: int) -> Any:
            return metric._cache_references([[self._prepared(lines[sentence])] for lines in self._files])[0]

        def of_block(sentences: np.ndarray, hypotheses: Sequence[str]) -> Any:
            @cache
            def statistics(sentence: int, hypothesis: str) -> Any:
                segment = metric._preprocess_segment(self._prepared(hypothesis))
                return metric._compute_segment_statistics(segment, references(sentence))

            return list(map(statistics, sentences.tolist(), hypotheses))

        signature = f"{metric.get_signature()}{self._punctuation}"
        return Measure(
            of_block, lambda sums: metric._compute_score_from_stats(sums.tolist()).score, signature
        )


_METRICS: dict[str, Callable[[Measures], Measure]] = {
    "bleu": Measures._bleu,
    "nist": lambda self: self._on_words(self._ngrams.nist_statistics, nist, "|as:mteval-v13a"),
    "ter": Measures._ter,
    "chrf": Measures._chrf,
    "chrfpp": lambda self: self._chrf(word_order=2),
    "wer": lambda self: self._by_sentence(_edits),
    "cer": Measures._character_errors,
    "per": lambda self: self._by_sentence(_bag_errors),
    "ser": lambda self: self._by_sentence(_sentence_error),
    "meteor": Measures._meteor,
}
NAMES = tuple(_METRICS)
USUAL_NAMES = tuple(name for name in NAMES if name != "chrfpp")


def _percent(sums: np.ndarray) -> Any:
    return 100 * (sums[0] / sums[1] if sums[1] else sums[0] > 0)


def _mean_length(references: Sequence[Words]) -> float:
    return sum(map(len, references)) / len(references)


def _edits(words: Words, references: Sequence[Words]) -> tuple[float, float]:
    return min(Levenshtein.distance(words, reference) for reference in references), _mean_length(references)


def _bag_errors(words: Words, references: Sequence[Words]) -> tuple[float, float]:
    bag = Counter(words)
    errors = (
        max(len(words), len(reference)) - (bag & Counter(reference)).total() for reference in references
    )
    return min(errors), _mean_length(references)


def _sentence_error(words: Words, references: Sequence[Words]) -> tuple[float, float]:
    return words not in references, 1


def _meteor() -> Callable[[Words, Sequence[Words]], tuple[float, float]]:
    # NLTK takes a second or more to import.
    from nltk.stem.porter import PorterStemmer
    from nltk.translate.meteor_score import meteor_score

    stemmer = SimpleNamespace(stem=cache(PorterStemmer().stem))
    no_synonyms = SimpleNamespace(synsets=lambda _: [])
    score = partial(meteor_score, stemmer=stemmer, wordnet=no_synonyms)
    return lambda words, references: (score(references, words), 1)
