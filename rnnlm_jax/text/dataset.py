"""The training, validation and test texts of a run, with their vocabulary."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, user_path
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import Corpus, load_corpus
from rnnlm_jax.text.normalizer_models import learn_normalizer
from rnnlm_jax.text.reading import Normalizer, existing_file
from rnnlm_jax.text.sources import rereadable
from rnnlm_jax.text.tasks import locate_texts
from rnnlm_jax.text.vocabulary import OOV_ID, Vocabulary, build_vocabulary
from rnnlm_jax.text.word_list import vocabulary_of_list

log = logging.getLogger(__name__)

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
) -> Dataset:
    """The vocabulary is of the `words`, if they are given. `normalizer` is as for `load_texts`."""
    train, valid, test, normalizer = load_texts(data, normalizer)
    held_out = valid is None
    if valid is None:
        train, valid = hold_out(train, data, running_text)
    vocabulary = vocabulary_for(train, data, normalizer, words)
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
        seen = compress(train.types[1:], train.counts()[1:])
        return vocabulary_of_list([*normalizer.subwords.pieces, *seen], train)
    return build_vocabulary(train.types, train.counts(), data.min_count, data.max_vocabulary)


def load_texts(data: DataConfig, normalizer: Normalizer | None = None) -> LoadedTexts:
    """Read the texts with a saved model's `normalizer`, or else with the one that `data` asks for."""
    train_path, valid_path, test_path = locate_texts(data)
    for path in (train_path, valid_path, test_path):
        if path is not None:
            existing_file(path)
    train: PathLike = train_path
    if normalizer is None:
        if data.truecases or data.subwords is not None:
            train = rereadable(existing_file(train))
        normalizer = learn_normalizer(data, user_path(train))
    # The small texts go first, so that their faults show at once.
    test = None if test_path is None else load_corpus(test_path, normalizer, data.encoding)
    valid = None if valid_path is None else load_corpus(valid_path, normalizer, data.encoding)
    return LoadedTexts(load_corpus(train, normalizer, data.encoding), valid, test, normalizer)


def hold_out(corpus: Corpus, data: DataConfig, running_text: bool = False) -> tuple[Corpus, Corpus]:
    """Split off validation text: the file's end with `running_text`, and otherwise lines from all over."""
    if corpus.sentences < 2:
        raise UserError(
            f"{data.train} has a single line, so nothing can be held out for validation. "
            "Put one sentence on each line, or give data.valid=FILE."
        )
    total = corpus.sentences
    count = min(max(round(total * _HELD_OUT_SHARE), 1), _MAX_HELD_OUT_SENTENCES)
    held = np.zeros(total, bool)
    if running_text:
        held[total - count :] = True
    else:
        held[np.arange(1, count + 1) * total // count - 1] = True
    log.warning(f"No data.valid was given: holding out {count:,} of the {total:,} training sentences.")
    return corpus.select(~held), corpus.select(held)
