"""What every kind of language model offers, and how perplexity is counted."""

import hashlib
import json
import math
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary

if TYPE_CHECKING:
    from rnnlm_jax.text.corpus import Corpus

OOV_LOG10_PROB = -7.0

Block = TypeVar("Block")


@runtime_checkable
class LanguageModel(Protocol):
    """A distribution over the next word. It works on ids of its `vocabulary`; -1 is any other word."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    @property
    def normalizer(self) -> Normalizer: ...

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each block of ids [tokens], yield each token's log10 probability [tokens].

        The blocks are one text, cut between sentences; every sentence ends with id 0, `</s>`.
        A word outside the vocabulary gets `OOV_LOG10_PROB` from a network, and that of `<unk>` from
        an n-gram model.
        """
        ...

    def start(self, batch: int) -> Any:
        """The state of `batch` empty histories. Advance it with `</s>` to begin a sentence."""
        ...

    def advance(self, state: Any, words: np.ndarray) -> tuple[Any, np.ndarray]:
        """Append `words` [batch]; return the state and the next word's log10 probs [batch, vocabulary]."""
        ...


class SavedModel(LanguageModel, Protocol):
    @property
    def feature_name(self) -> str:
        """What its feature in an N-best list is called."""
        ...

    def log10_probs_in_tree(self, words: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Each word's, after the prefix that ends at its parent. A parent of -1 begins a sentence afresh.

        `parents` never fall, so short prefixes come first. Words are in the order that the model reads them.
        """
        ...

    def first_prefix(self) -> np.ndarray:
        """One row, for a sentence's start. A row holds all that the model needs of the words so far."""
        ...

    def extend(self, prefixes: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Each row with one more word."""
        ...

    def log10_probs_after(self, prefixes: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Of each word after the prefix in its row."""
        ...

    def fingerprint(self) -> str:
        """Changes when the model's scores do. Mixtures store it, so its recipe is part of their format."""
        ...


def as_records(*parts: np.ndarray) -> np.ndarray:
    """One array whose rows hold those of the `parts`, so that a search can move them without knowing them."""
    records = np.empty(len(parts[0]), [("", part.dtype, part.shape[1:]) for part in parts])
    for field, part in zip(fields_of(records), parts, strict=True):
        field[:] = part
    return records


def fields_of(records: np.ndarray) -> list[np.ndarray]:
    return [records[name] for name in records.dtype.names or ()]


def direction_of(model: LanguageModel) -> str:
    """`forward`, `backward` or `both`. Whichever it is, `log10_probs` keeps the text's order."""
    return getattr(model, "direction", "forward")


def measure_for(direction: str) -> str:
    """Words' probabilities given both sides do not multiply to their sentence's, so give no perplexity."""
    return "pseudo_perplexity" if direction == "both" else "perplexity"


def spoken(measure: str) -> str:
    return measure.replace("_", "-")


def fingerprint_of(model: LanguageModel, arrays: Iterable[Any]) -> str:
    """Of a model's words, its way of reading text, and the `arrays` that decide its scores."""
    return fingerprint_from(model, [zlib.crc32(np.ascontiguousarray(array).data) for array in arrays])


def fingerprint_from(model: LanguageModel, checksums: list[int]) -> str:
    """As `fingerprint_of`, from the arrays' CRC-32s."""
    described = [model.vocabulary.words, model.normalizer.lowercase, model.normalizer.tokenize, checksums]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


@dataclass(frozen=True)
class Perplexity:
    """Totals over a text. `tokens` counts all words and `</s>`; `log10_prob` leaves out the `oovs`.

    `measure` says what the figure is: for a bidirectional model, a `pseudo_perplexity`.
    """

    tokens: int = 0
    oovs: int = 0
    log10_prob: float = 0.0
    log10_prob_with_oov: float = 0.0
    measure: str = "perplexity"

    @property
    def perplexity(self) -> float:
        return _power_of_ten(-self.log10_prob / (self.tokens - self.oovs))

    @property
    def perplexity_with_oov(self) -> float:
        return _power_of_ten(-self.log10_prob_with_oov / self.tokens)

    def plus(self, ids: np.ndarray, log10_probs: np.ndarray) -> "Perplexity":
        """These totals with more tokens counted in."""
        known = ids != OOV_ID
        return Perplexity(
            self.tokens + len(ids),
            self.oovs + int((~known).sum()),
            self.log10_prob + float(log10_probs[known].sum(dtype=np.float64)),
            self.log10_prob_with_oov + float(log10_probs.sum(dtype=np.float64)),
            self.measure,
        )

    def as_dict(self) -> dict[str, float]:
        names = ("perplexity", "perplexity_with_oov", "tokens", "oovs", "log10_prob", "log10_prob_with_oov")
        return {name.replace("perplexity", self.measure): getattr(self, name) for name in names}

    def __str__(self) -> str:
        if not self.oovs:
            return f"{self.perplexity:.3f} ({self.tokens:,} tokens with </s>, none unknown)"
        return (
            f"{self.perplexity:.3f} ({self.tokens:,} tokens with </s>, {self.oovs:,} unknown and left out; "
            f"{self.perplexity_with_oov:.3f} with them)"
        )


def score_blocks(
    model: LanguageModel, blocks: Iterable[Block], ids_of: Callable[[Block], np.ndarray]
) -> Iterator[tuple[Block, np.ndarray, np.ndarray]]:
    """Yield each block of text with its ids and their log10 probabilities."""
    # Not itertools.tee, which holds on to dozens of blocks.
    waiting: deque[tuple[Block, np.ndarray]] = deque()

    def encoded() -> Iterator[np.ndarray]:
        for block in blocks:
            waiting.append((block, ids_of(block)))
            yield waiting[-1][1]

    for log10_probs in model.log10_probs(encoded()):
        yield *waiting.popleft(), log10_probs


def corpus_perplexity(model: LanguageModel, corpus: "Corpus") -> Perplexity:
    totals = Perplexity(measure=measure_for(direction_of(model)))
    for _, ids, log10_probs in score_blocks(
        model, corpus.blocks(), model.vocabulary.encode(corpus.types).take
    ):
        totals = totals.plus(ids, log10_probs)
    return totals


def _power_of_ten(exponent: float) -> float:
    return math.inf if exponent > 300 else 10.0**exponent
