"""The public protocols, which stand between models and all that uses them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from rnnlm_jax.core.files import PathLike
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.vocabulary import Vocabulary

OOV_LOG10_PROB = -7.0


@runtime_checkable
class LanguageModel(Protocol):
    """The protocol of a model that gives a distribution over the next word.

    `log10_probs` scores running text. `start`, `advance` and `select` serve a search, which treats the state
    as opaque. To write a model, subclass `IncrementalModel` or implement these members.

    Attributes:
        vocabulary: The model's words. Methods take their ids: 0 is `</s>`, and -1 any unknown word.
        normalizer: How the model splits a line into words.

    Example:
        >>> import numpy as np
        >>> model = rnnlm_jax.load("my-ngram")
        >>> state, log10_probs = model.advance(model.start(1), np.array([0]))  # </s> begins a sentence
        >>> state = model.select(state, np.array([0, 0]))  # two copies of that history
        >>> state, log10_probs = model.advance(state, model.vocabulary.encode(["quiet", "room"]))
        >>> log10_probs.shape == (2, len(model.vocabulary))
        True
        >>> [model.vocabulary.words[word] for word in log10_probs.argmax(axis=1)]
        ['room', '.']
    """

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
    """The protocol of anything that scores whole sentences, which is enough for `rescore` and `tune`.

    `score` takes strings, and gives a log10 probability or any other number for each.

    Attributes:
        name: Its feature in an N-best list is this with a number, such as `GPT0` for `GPT`.

    Example:
        >>> class Brevity:
        ...     name = "Brevity"
        ...
        ...     def score(self, sentences):
        ...         return [-len(sentence) for sentence in sentences]
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> rnnlm_jax.rescore(output, "rescored", lms=[Brevity()]).features_added
        ['Brevity0', 'Length0']
    """

    @property
    def name(self) -> str:
        """Its feature in an N-best list is this with a number, such as `GPT0` for `GPT`."""
        ...

    def score(self, sentences: Sequence[str]) -> Iterable[float]:
        """The log10 probability of each sentence. The scorer does its own tokenising."""
        ...


@runtime_checkable
class PairScorer(Protocol):
    """The protocol of anything that scores a hypothesis beside its source, for `rescore` and `tune`.

    Attributes:
        name: Its feature in an N-best list is this with a number, such as `Ratio0` for `Ratio`.

    Example:
        >>> class Ratio:
        ...     name = "Ratio"
        ...
        ...     def score_pairs(self, sources, hypotheses):
        ...         return [len(hypothesis) / len(source) for source, hypothesis in zip(sources, hypotheses)]
        >>> output = rnnlm_jax.DecoderOutput(nbest=["dev.nbest"])
        >>> rnnlm_jax.rescore(output, "rescored", lms=[Ratio()], source="dev.es").features_added
        ['Ratio0', 'Length0']
    """

    @property
    def name(self) -> str:
        """Its feature in an N-best list is this with a number, such as `Ratio0` for `Ratio`."""
        ...

    def score_pairs(self, sources: Sequence[str], hypotheses: Sequence[str]) -> Iterable[float]:
        """A log10 probability, or any other number, for each hypothesis and the source at the same index."""
        ...


ModelSource = PathLike | LanguageModel
ScorerSource = ModelSource | SentenceScorer | PairScorer


def direction_of(model: object) -> str:
    """`forward`, `backward` or `both`. Whichever it is, `log10_probs` keeps the text's order."""
    return getattr(model, "direction", "forward")
