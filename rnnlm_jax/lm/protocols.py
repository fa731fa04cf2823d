"""The two public protocols, which stand between models and all that uses them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rnnlm_jax.text.reading import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary

OOV_LOG10_PROB = -7.0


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

    def select(self, state: Any, rows: np.ndarray) -> Any:
        """The state of the histories in those `rows`, which may repeat and come in any order."""
        ...


@runtime_checkable
class SentenceScorer(Protocol):
    """Anything that gives whole sentences a score. That is enough to rescore N-best lists and tune."""

    @property
    def name(self) -> str:
        """Its feature in an N-best list is this with a number, such as `GPT0` for `GPT`."""
        ...

    def score(self, sentences: Sequence[str]) -> Iterable[float]:
        """The log10 probability of each sentence. The scorer does its own tokenising."""
        ...


def direction_of(model: LanguageModel) -> str:
    """`forward`, `backward` or `both`. Whichever it is, `log10_probs` keeps the text's order."""
    return getattr(model, "direction", "forward")
