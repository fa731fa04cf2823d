"""A binary model of KenLM's, as a `LanguageModel`. The `kenlm` package does the scoring."""

import mmap
import struct
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import itemgetter
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.extras import require_extra
from rnnlm_jax.core.files import first_bytes
from rnnlm_jax.lm.fingerprints import fingerprint_from
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.store.checksums import crc32
from rnnlm_jax.text.normalizer import normalizer_for
from rnnlm_jax.text.reading import END, START, UNKNOWN
from rnnlm_jax.text.vocabulary import END_ID, Vocabulary

_MAGIC = b"mmap lm http://kheafield.com/code"
# In the header of format version 5: whether the words end the file, and the number of unigrams.
_HEADER = struct.Struct("<100x?7xQ")


def is_kenlm_binary(path: Path) -> bool:
    return first_bytes(path, len(_MAGIC)) == _MAGIC


class KenlmModel(IncrementalModel):
    """A row of its state is a `kenlm.State`, which is never changed once it is made."""

    feature_name = "NgramLM"

    def __init__(self, path: Path) -> None:
        require_extra("kenlm", f"The KenLM binary {path}", "kenlm")
        import kenlm

        self.path = path.absolute()
        try:
            self._model = kenlm.Model(str(path))
        except OSError as error:
            raise UserError(
                f"{path} is a KenLM binary that KenLM cannot open: {error}. Give its ARPA file, or make it "
                "again with lmplz and build_binary."
            ) from error
        self._new_state = kenlm.State
        words = [END, *(word for word in _words_of(path) if word not in (END, START, UNKNOWN))]
        words += [UNKNOWN] * self._has_seen_unknown(words)
        self.vocabulary, self.normalizer = Vocabulary(words, np.zeros(len(words))), normalizer_for(words)

    def fingerprint(self) -> str:
        assert self.path is not None
        return fingerprint_from(self, [crc32(self.path)])

    def start(self, batch: int) -> np.ndarray:
        self._model.NullContextWrite(empty := self._new_state())
        return np.full(batch, empty, object)

    def extend(self, state: np.ndarray, words: np.ndarray) -> np.ndarray:
        extended = np.empty(len(words), object)
        for row, (before, word) in enumerate(zip(state, self._spelled(words), strict=True)):
            extended[row] = after = self._new_state()
            if word == END:
                self._model.BeginSentenceWrite(after)
            else:
                self._model.BaseScore(before, word, after)
        return extended

    def log10_probs_after(self, state: np.ndarray, rows: np.ndarray, words: np.ndarray) -> np.ndarray:
        unused = [self._new_state()] * len(words)
        return np.fromiter(map(self._model.BaseScore, state[rows], self._spelled(words), unused), np.float32)

    def log10_probs(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for ids in blocks:
            yield np.fromiter(map(itemgetter(0), self._full_scores(ids, True)), np.float32)

    def _word_scores(self, ids: list[int], bos: bool, eos: bool) -> tuple[np.ndarray, np.ndarray]:
        scores = np.array(list(self._full_scores(np.array([*ids, END_ID]), bos)))[: len(ids) + eos]
        return scores[:, 0], scores[:, 1].astype(int)

    def _full_scores(self, ids: np.ndarray, bos: bool) -> Iterator[tuple[float, int, bool]]:
        words, first = self._spelled(ids), 0
        for end in np.flatnonzero(ids == END_ID).tolist():
            yield from self._model.full_scores(" ".join(words[first:end]), bos or first > 0)
            first = end + 1

    def _spelled(self, ids: np.ndarray) -> list[str]:
        return list(self._words[self.vocabulary.checked(ids)])

    @cached_property
    def _words(self) -> np.ndarray:
        return np.array([*self.vocabulary.words, UNKNOWN], object)

    def _has_seen_unknown(self, words: list[str]) -> bool:
        """As for an ARPA file: whether a bigram has `<unk>`."""
        scores = self._model.full_scores(f"{UNKNOWN} " + f" {UNKNOWN} ".join([*words[1:], UNKNOWN]))
        return any(length > 1 for _, length, _ in scores)


def _words_of(path: Path) -> list[str]:
    """The package does not list them. They end the file, from `<unk>` on, with a zero after each."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_words, count = _HEADER.unpack_from(content)
        first = len(content)
        while has_words and (first := content.rfind(b"<unk>\0", 0, first)) >= 0:
            if len(words := content[first:].split(b"\0")[:-1]) >= count:
                break
        else:
            raise UserError(f"{path} does not list its words. Build it again without build_binary's -v.")
    try:
        return [word.decode() for word in words]
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} has words that are not UTF-8. Give its ARPA file, with data.lm_encoding."
        ) from error
