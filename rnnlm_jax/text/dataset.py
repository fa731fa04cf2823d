"""The training, validation and test texts of a run, with their vocabulary."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import Corpus, load_corpus
from rnnlm_jax.text.coverage import better_case, require_known, wrong_case
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import learn_normalizer
from rnnlm_jax.text.reading import END, UNKNOWN
from rnnlm_jax.text.records import opening_of
from rnnlm_jax.text.scripts import unsegmented_script
from rnnlm_jax.text.subwords import SentencePieces
from rnnlm_jax.text.tasks import locate_texts
from rnnlm_jax.text.text_files import TextFiles
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary, build_vocabulary
from rnnlm_jax.text.word_list import vocabulary_of_list

_HELD_OUT_SHARE = 0.05
_MAX_HELD_OUT_SENTENCES = 3000


@dataclass(frozen=True)
class Dataset:
    vocabulary: Vocabulary
    train: Corpus
    valid: Corpus
    test: Corpus | None
    held_out: bool  # whether `valid` was taken from the training file
    normalizer: Normalizer = field(default_factory=Normalizer)

    def trained_tokens(self) -> int:
        """The number of training tokens, without those that a saved model's vocabulary has no id for."""
        return int(self.train.counts()[self.vocabulary.encode_as_known(self.train.types) != OOV_ID].sum())


class LoadedTexts(NamedTuple):
    train: Corpus
    valid: Corpus | None
    test: Corpus | None
    normalizer: Normalizer


def load_dataset(
    data: DataConfig,
    running_text: bool = False,
    words: Sequence[str] | None = None,
    normalizer: Normalizer | None = None,
    is_checked: bool = True,
) -> Dataset:
    """The vocabulary is of the `words`, if they are given. The rest is as for `load_texts`."""
    train, valid, test, normalizer = load_texts(data, normalizer, is_checked)
    # Held-out words stay in the vocabulary, so that every model of a file has the same one.
    vocabulary = vocabulary_for(train, data, normalizer, words)
    held_out = valid is None
    if valid is None:
        train, valid = hold_out(train, data, running_text)
    # A network begins as the unigram model, so a word that the text lacks needs a count too.
    vocabulary.counts = np.maximum(vocabulary.counts, 1)
    return Dataset(vocabulary, train, valid, test, held_out, normalizer)


def vocabulary_for(
    train: Corpus, data: DataConfig, normalizer: Normalizer, words: Sequence[str] | None
) -> Vocabulary:
    """The `words` if they are given, or else those of `train`."""
    if words is not None:
        return vocabulary_of_list(words, train)
    if normalizer.subwords and data.min_count == 1 and data.max_vocabulary is None:
        # New words may need a piece that the training text does not.
        pieces = normalizer.subwords.pieces
        return vocabulary_of_list([*pieces, *compress(train.types[1:], train.counts()[1:])], train)
    return build_vocabulary(train.types, train.counts(), data.min_count, data.max_vocabulary)


def load_texts(
    data: DataConfig, normalizer: Normalizer | None = None, is_checked: bool = True
) -> LoadedTexts:
    """Read the texts with a saved model's `normalizer`, or else with the one that `data` asks for.

    Texts that would give a wrong model or perplexity are refused if `is_checked`, as a resumed run's are not.
    """
    given = [None if path is None else data.text(path) for path in locate_texts(data)]
    train_text, valid_text, test_text = texts = [text and text.rereadable() for text in given]
    assert train_text
    if is_checked:
        require_apart(train_text, valid_text, test_text)
    if is_checked and not data.verbatim:
        cuts_words = data.subwords is not None or (normalizer or data.normalizer()).cuts_words
        for text in filter(None, texts):
            require_words(text.name, text.lines(cut_long=True), cuts_words)
    normalizer = normalizer or learn_normalizer(data, train_text)
    # The small texts go first, so that their faults show at once.
    test, valid = (load_corpus(text, normalizer) if text else None for text in texts[:0:-1])
    train = load_corpus(train_text, normalizer)
    if is_checked and data.max_oov < 1:
        _require_spelled(train, normalizer, data)
        for held_out, corpus in ((valid_text, valid), (test_text, test)):
            if held_out and corpus:
                require_covered(held_out.name, corpus, set(train.types), data.max_oov)
    return LoadedTexts(train, valid, test, normalizer)


def require_apart(train: TextFiles, *others: TextFiles | None) -> None:
    """Refuse shards among which a glob or a folder has caught the validation or the test text."""
    shards = {file.resolve() for file in train.files} if train.files[1:] else set()
    for file in (file for other in others if other and other.files != train.files for file in other.files):
        if file.resolve() in shards:
            raise UserError(
                f"{file} is held out, and is also among the training files {train}. Leave it out of those."
            )


def require_words(source: PathLike, lines: Iterable[str], cuts_words: bool) -> None:
    """Refuse a text whose opening `lines` have no spaces between their words, unless the model cuts words."""
    opening = opening_of(lines)
    if not cuts_words and (script := unsegmented_script(opening)):
        raise UserError(
            f"{source} is {script} without spaces, so whole phrases would be its words. Segment it, or add "
            "data.tokenize=char, or data.subwords=8000 or the like. To take its lines as they stand, add "
            "data.verbatim=true"
        )


def require_covered(source: PathLike, corpus: Corpus, known: Container[str], max_oov: float) -> None:
    counts = dict(zip(corpus.types[1:], corpus.counts()[1:].tolist(), strict=True))
    if max_oov < 1 and (case := better_case(counts, known)):
        raise wrong_case(source, case, "To ignore case, add data.lowercase=true")
    unknown = sum(count for word, count in counts.items() if word not in known)
    require_known(source, unknown, sum(counts.values()), max_oov)


def _require_spelled(train: Corpus, normalizer: Normalizer, data: DataConfig) -> None:
    # Codes list only the characters that they merge.
    if isinstance(normalizer.subwords, SentencePieces) and data.subword_count is None:
        pieces = {END, UNKNOWN, *normalizer.subwords.pieces}
        lacking = int(train.counts()[[piece not in pieces for piece in train.types]].sum())
        if lacking > data.max_oov * train.tokens:
            raise UserError(
                f"The subwords cannot spell {lacking / train.tokens:.0%} of the training text. Give a model "
                "of its language, or a number to learn. To take its characters one by one, add data.max_oov=1"
            )


def hold_out(corpus: Corpus, data: DataConfig, running_text: bool = False) -> tuple[Corpus, Corpus]:
    """Split off validation text: the file's end with `running_text`, and otherwise lines from all over."""
    if corpus.sentences < 2:
        if not (words := round((corpus.tokens - 1) * _HELD_OUT_SHARE)):
            raise UserError(f"{data.train} is too short to hold any of it out. Give data.valid=FILE.")
        warn(
            f"No data.valid was given: holding out the last {words:,} words of the training text's one line."
        )
        halves = corpus.cut_at(corpus.tokens - 1 - words)
        return halves.select(np.array([0])), halves.select(np.array([1]))
    total = corpus.sentences
    count = min(max(round(total * _HELD_OUT_SHARE), 1), _MAX_HELD_OUT_SENTENCES)
    held = np.zeros(total, bool)
    if running_text:
        held[total - count :] = True
    else:
        held[np.arange(1, count + 1) * total // count - 1] = True
    warn(f"No data.valid was given: holding out {count:,} of the {total:,} training sentences.")
    return corpus.select(~held), corpus.select(held)
