"""The texts of a network that reads a source: pairs of sentences, with one vocabulary for both sides."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.store.checksums import digest
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.corpus import Corpus
from rnnlm_jax.text.dataset import Dataset, require_apart, require_covered
from rnnlm_jax.text.moses import train_truecaser
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.normalizer_models import read_subwords, read_truecaser
from rnnlm_jax.text.packing import MAX_SUBWORDS, require_few_subwords
from rnnlm_jax.text.parallel import (
    NOISE_IN_TRAINING,
    Bitext,
    pairs_to_hold_out,
    require_different,
    require_matching,
    sides_of,
)
from rnnlm_jax.text.reading import UNKNOWN, split_words
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.subwords import Subwords, train_subwords
from rnnlm_jax.text.tasks import locate_sources, locate_texts
from rnnlm_jax.text.text_files import TextFiles, as_sides
from rnnlm_jax.text.word_list import vocabulary_of_list

log = logging.getLogger(__name__)

_MOST_SUBWORDS = 32_000


class PairCorpus(Corpus):
    """The sentences to predict, which are the `bitext`'s target, with the sentences that they are given."""

    def __init__(self, bitext: Bitext) -> None:
        self.bitext = bitext
        target = bitext.target
        starts = target.bounds[:-1] + np.arange(len(target))
        super().__init__(target.types, target.with_ends(), starts, target.lengths + 1)

    def select(self, sentences: np.ndarray) -> "PairCorpus":
        return PairCorpus(Bitext(*(side.select_corpus(sentences) for side in self.bitext)))

    def fingerprint(self) -> str:
        source = PairCorpus(self.bitext.swapped())
        return digest([super().fingerprint(), Corpus.fingerprint(source)])


def load_pairs(
    data: DataConfig, channel: bool, normalizer: Normalizer | None = None, is_checked: bool = True
) -> Dataset:
    """As `load_dataset`. A `channel` model predicts the source."""
    paths = zip(locate_sources(data), locate_texts(data), strict=True)
    files = {
        split: as_sides(replace(data.text(source), field=data.source.field), data.text(target))
        for split, (source, target) in zip(("train", "valid", "test"), paths, strict=True)
        if source and target
    }
    require(data.tokenize != "char", "data.tokenize", "char", "left out: model=attention learns subwords")
    if is_checked:
        require_apart(*(target for _, target in files.values()))
    reading = replace(normalizer, subwords=None) if normalizer else data.normalizer()
    # The small texts go first, so that their faults show at once.
    texts = {split: _read(files[split], reading, data, is_checked) for split in reversed(files)}
    if normalizer is None:
        normalizer, texts = _learned(data, reading, texts)
    if held_out := "valid" not in texts:
        train = texts["train"]
        can_be_scored = np.max(train.lengths_in_characters(), axis=0) < MAX_SUBWORDS // 2
        (chosen,), kept = pairs_to_hold_out(train.source, can_be_scored, 1, "data.valid=")
        warn(f"No data.valid was given: holding out {len(chosen):,} of the {len(kept):,} training pairs.")
        texts |= {"valid": train.select(chosen), "train": train.select(np.flatnonzero(kept))}
    cut = {
        split: Bitext(*(side.expanded([normalizer.pieces([word]) for word in side.types]) for side in text))
        for split, text in texts.items()
    }
    corpora = {split: PairCorpus(text.swapped() if channel else text) for split, text in cut.items()}
    assert normalizer.subwords is not None
    used = (np.array(side.types, object)[side.counts() > 0] for side in cut["train"])
    vocabulary = vocabulary_of_list([*normalizer.subwords.pieces, *chain(*used)], corpora["train"])
    # A network begins as the unigram model, so the other side's pieces need a count too.
    vocabulary.counts = np.maximum(vocabulary.counts, 1)
    for split in set(files) - {"train"} if is_checked else ():
        for file, text in zip(files[split], (cut[split].swapped(), cut[split]), strict=True):
            require_few_subwords(file.name, text.target)
            require_covered(file.name, PairCorpus(text), vocabulary, data.max_oov)
    return Dataset(vocabulary, corpora["train"], corpora["valid"], corpora.get("test"), held_out, normalizer)


def _read(files: Sequence[TextFiles], normalizer: Normalizer, data: DataConfig, is_checked: bool) -> Bitext:
    """The pairs of a source and a target file, without those that have an empty side."""
    is_checked &= not data.verbatim
    names = [file.name for file in files]
    normalizers = normalizer.for_language(data.source.language), normalizer
    bitext = Bitext(*sides_of(names, [file.lines() for file in files], normalizers))
    filled = np.array([side.lengths > 0 for side in bitext])
    if not len(kept := np.flatnonzero(filled.all(axis=0))):
        raise UserError(f"No line has words in both {files[0]} and {files[1]}. Check that their lines match.")
    if halves := int(filled.any(axis=0).sum()) - len(kept):
        warn(f"Leaving out {halves:,} pairs of {files[0]} and {files[1]} that have an empty side.")
    if is_checked:
        require_different(*files)
        require_matching(names[0], names[1], bitext.lengths_in_characters(), NOISE_IN_TRAINING)
    return Bitext(*(side.select_corpus(kept) for side in bitext))


def _learned(
    data: DataConfig, normalizer: Normalizer, texts: dict[str, Bitext]
) -> tuple[Normalizer, dict[str, Bitext]]:
    """The normalizer with a truecaser and subwords for both languages, and the truecased `texts`."""
    if data.truecases:
        sentences = map(split_words, chain(*texts["train"]))
        truecaser = read_truecaser(data.truecaser) if data.truecaser else train_truecaser(sentences)
        normalizer = replace(normalizer, truecaser=truecaser)
        texts = {
            split: Bitext(
                *(Sentences.of_corpus(map(truecaser.truecase, map(split_words, side))) for side in text)
            )
            for split, text in texts.items()
        }
    if data.subwords is not None and data.subword_count is None:
        return replace(normalizer, subwords=read_subwords(str(data.subwords))), texts
    return replace(normalizer, subwords=_joint_subwords(texts["train"], data.subword_count)), texts


def _joint_subwords(train: Bitext, size: int | None) -> Subwords:
    """Shared pieces let the network copy names and numbers."""
    counts = Counter[str]()
    for side in train:
        counts += dict(zip(side.types, side.counts().tolist(), strict=True))
    del counts[UNKNOWN]
    automatic = min(round(8 * math.sqrt(counts.total())), _MOST_SUBWORDS) + len(set("".join(counts)))
    log.info("Learning subwords")
    return train_subwords(sorted(counts.items()), size or automatic, is_limit=size is None)
