"""The base class of our models that see the source: every way of scoring text, from scoring ids."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import islice
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.perplexity import Perplexity
from rnnlm_jax.lm.sentence_scores import floored
from rnnlm_jax.lm.suitability import require_same_case
from rnnlm_jax.text.coverage import TextOptions, in_case_of, require_known
from rnnlm_jax.text.encoded_lines import EncodedLines, count_words
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import END
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.sources import checked_strings
from rnnlm_jax.text.subwords import WORD_START
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

_BLOCK_PAIRS = 200_000
_OPENING_LINES = 1000


class PairModel(ABC):
    """A `PairScorer` with one vocabulary for both sides. A `channel` model predicts the source."""

    name: str
    vocabulary: Vocabulary
    normalizer: Normalizer
    source_normalizer: Normalizer
    direction: str
    channel: bool
    path: Path | None = None

    @abstractmethod
    def log10_probs_given(self, given: Sentences, owners: np.ndarray, predicted: Sentences) -> np.ndarray:
        """Those of the `predicted` ids and of each `</s>`. Sentence i is given the one at `owners[i]`."""

    @abstractmethod
    def conditioned_on(self, sources: Sentences) -> IncrementalModel:
        """A forward model's decoder for these normalised words. `sentence_start` has a row for each."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    def score_pairs(self, sources: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        """Each pair's log10 probability, with the floor of a language model's feature."""
        numbers: dict[str, int] = {}
        owners = [numbers.setdefault(source, len(numbers)) for source in checked_strings(sources, "sources")]
        predicted = self.encoded(checked_strings(hypotheses, "hypotheses"), self.normalizer)
        if len(owners) != len(predicted):
            raise UserError(
                f"There are {len(owners):,} sources for {len(predicted):,} hypotheses. Give each hypothesis "
                "its source, and repeat that as needed."
            )
        return self._sums(
            self.encoded(numbers, self.source_normalizer), np.array(owners, np.int64), predicted
        )

    def score_lists(self, sources: Sentences, owners: np.ndarray, hypotheses: Sentences) -> np.ndarray:
        """As `score_pairs`, for normalised words. Hypothesis i translates the source at `owners[i]`."""
        return self._sums(self.in_subwords(sources), owners, self.in_subwords(hypotheses))

    def score_lines(
        self, text: str, keep_tokens: bool, sources: Sequence[str]
    ) -> tuple[EncodedLines, np.ndarray]:
        """The predicted tokens of a block of lines, and their log10 probabilities. An empty line has none."""
        sides = [(sources, self.source_normalizer), (text.split("\n"), self.normalizer)]
        (given, reading), (lines, normalizer) = sides[::-1] if self.channel else sides
        pieces = list(normalizer.sentences(lines))
        predicted = self.in_ids(Sentences.of(pieces))
        filled = np.flatnonzero(predicted.lengths)
        scored = predicted.select(filled)
        log10_probs = self.log10_probs_given(self.encoded(given, reading), filled, scored)
        tokens = [[*line, END] if line else [] for line in pieces] if keep_tokens else None
        lengths = predicted.lengths + (predicted.lengths > 0)
        return EncodedLines(
            text, scored.with_ends(), lengths, tokens, count_words("\n".join(lines))
        ), log10_probs

    def perplexity_on(self, bitext: Bitext) -> Perplexity:
        """Of the `bitext`'s target given its source, both in the model's subwords."""
        given, predicted = map(self.in_ids, bitext)
        log10_probs = self.log10_probs_given(given, np.arange(len(given)), predicted)
        return Perplexity().plus(predicted.with_ends(), log10_probs)

    def in_own_case(self) -> "PairModel":
        """A copy that changes both sides to the model's case, as `data.match_case` asks."""
        model = copy(self)
        model.normalizer = in_case_of(self.vocabulary, self.normalizer)
        model.source_normalizer = in_case_of(self.vocabulary, self.source_normalizer)
        return model

    def require_suited(
        self, name: PathLike, lines: Iterable[str], is_source: bool, options: TextOptions
    ) -> None:
        """Refuse a text whose opening `lines` are in another case or script than the model's."""
        opening = list(islice(lines, _OPENING_LINES))
        normalizer = self.source_normalizer if is_source else self.normalizer
        require_same_case(self.vocabulary, normalizer, name, opening, options)
        ids = self.encoded(opening, normalizer).ids
        # A word that cannot be spelled is its mark and then unknown characters.
        letters = ids[(ids == OOV_ID) | (ids != self.vocabulary.encode([WORD_START]))]
        require_known(name, int((letters == OOV_ID).sum()), len(letters), options.max_oov)

    def encoded(self, lines: Iterable[str], normalizer: Normalizer) -> Sentences:
        return self.in_ids(Sentences.of_corpus(normalizer.sentences(lines)))

    def in_subwords(self, text: Sentences) -> Sentences:
        """The ids of the pieces of normalised words."""
        return self.in_ids(text.expanded([self.normalizer.pieces([word]) for word in text.types]))

    def in_ids(self, text: Sentences) -> Sentences:
        return text.renumbered(self.vocabulary.encode(text.types))

    def _sums(self, sources: Sentences, owners: np.ndarray, hypotheses: Sentences) -> np.ndarray:
        sums = np.zeros(len(owners))
        for first in range(0, len(owners), _BLOCK_PAIRS):
            block = slice(first, first + _BLOCK_PAIRS)
            used, indices = np.unique(owners[block], return_inverse=True)
            given, predicted = sources.select(used), hypotheses.select(block)
            if self.channel:
                given, indices, predicted = predicted, np.arange(len(indices)), given.select(indices)
            log10_probs = floored(self.log10_probs_given(given, indices, predicted), predicted.with_ends())
            sums[block] = np.add.reduceat(
                log10_probs, predicted.bounds[:-1] + np.arange(len(predicted)), dtype=float
            )
        return sums
