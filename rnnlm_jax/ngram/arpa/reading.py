"""Opening any toolkit's ARPA file as a model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import require
from rnnlm_jax.core.files import open_input
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.protocols import OOV_LOG10_PROB
from rnnlm_jax.ngram.arpa.kernels import Entries, locate, sorting_order
from rnnlm_jax.ngram.arpa.parsing import ArpaParser
from rnnlm_jax.ngram.model import NgramModel
from rnnlm_jax.ngram.trie import LOG10_ZERO, Level, join_levels
from rnnlm_jax.text.normalizer import normalizer_for
from rnnlm_jax.text.reading import COMPOSING_UTF8, END, START, UNKNOWN, check_encoding
from rnnlm_jax.text.spellings import spell
from rnnlm_jax.text.vocabulary import Vocabulary

_CAPITAL_UNKNOWN = "<UNK>"


def read_arpa(path: Path, encoding: str = "utf-8", one_unknown: bool = True) -> NgramModel:
    """Without `one_unknown`, `<UNK>` beside `<unk>` is a word like any other."""
    check_encoding(encoding, "data.lm_encoding")
    is_bytewise = encoding.lower() != COMPOSING_UTF8 and " ".encode(encoding) == b" "
    require(is_bytewise, "data.lm_encoding", encoding, "one that extends ASCII, such as utf-8 or latin-1")
    with open_input(path) as stream, ThreadPoolExecutor(1) as pool:
        parser = ArpaParser(stream, path, encoding)
        listed = _read_unigrams(parser)
        has_end = END in listed
        is_merged = one_unknown and UNKNOWN in listed and _CAPITAL_UNKNOWN in listed
        if is_merged:
            # As in KenLM, the two are one word, and the later line counts.
            later = max(UNKNOWN, _CAPITAL_UNKNOWN, key=list(listed).index)
            listed[UNKNOWN] = listed[later]
            del listed[_CAPITAL_UNKNOWN]
        words, unigrams = _numbered(listed)
        spelled = [*words, _CAPITAL_UNKNOWN] if is_merged else words
        ids = {word.encode(encoding): index for index, word in enumerate(spelled)}
        spellings = spell(list(ids))
        # Each order is sorted while the next is parsed.
        parsed = (parser.entries(order, ids, spellings) for order in range(2, len(parser.sizes) + 1))
        if is_merged:
            parsed = (_with_one_unknown(entries, len(words)) for entries in parsed)
        sections = [unigrams, *pool.map(lambda entries: _checked(entries, words, parser), parsed)]
    known = [*words[:-2], UNKNOWN] if _has_seen_unknown(sections) else words[:-2]
    trie = join_levels(_levels(sections))
    model = NgramModel(trie, Vocabulary(known, np.zeros(len(known))), normalizer_for(known), path.absolute())
    if not has_end:
        model.knows_end = False
        warn(f"{path} has no {END}, so each sentence's end counts as an unknown word.")
    return model


def _read_unigrams(parser: ArpaParser) -> dict[str, tuple[float, float]]:
    """Each word's log10 probability and back-off."""
    listed: dict[str, tuple[float, float]] = {}
    for word, log10_prob, backoff in parser.unigrams():
        if word == END and word in listed:
            # A much-copied recipe for wav2vec2 adds this line to files that have one.
            warn(f"{parser.path} lists the 1-gram {END} twice. As in KenLM, the first counts.")
            continue
        if word in listed:
            raise parser.error(f"the 1-gram {word!r} is listed twice.")
        listed[word] = log10_prob, backoff
    return listed


def _numbered(listed: dict[str, tuple[float, float]]) -> tuple[list[str], Entries]:
    """The words and their entries: `</s>` first, and `<unk>` and `<s>` last. Those are added if missing."""
    unknown = _CAPITAL_UNKNOWN if _CAPITAL_UNKNOWN in listed and UNKNOWN not in listed else UNKNOWN
    listed.setdefault(unknown, (OOV_LOG10_PROB, 0))
    listed.setdefault(END, listed[unknown])
    listed[START] = LOG10_ZERO, listed.get(START, (0, 0))[1]
    words = [END, *(word for word in listed if word not in (END, unknown, START)), unknown, START]
    log10_probs, backoffs = np.array([listed[word] for word in words], np.float32).T
    ids = np.arange(len(words), dtype=np.int32)
    return words, Entries(ids[:, None], log10_probs, backoffs, ids)


def _with_one_unknown(entries: Entries, capital_id: int) -> Entries:
    """With `<unk>` for `<UNK>`. Of n-grams that then coincide, the first counts, as in KenLM's hash table."""
    unknown_id = capital_id - 2
    entries.rows[entries.rows == capital_id] = unknown_id
    kept = ~(entries.rows == unknown_id).any(axis=1)
    with_unknown = np.flatnonzero(~kept)
    kept[with_unknown[np.unique(entries.rows[with_unknown], axis=0, return_index=True)[1]]] = True
    return Entries(*(array[kept] for array in entries))


def _sorted(entries: Entries, ids: int) -> Entries:
    order = sorting_order(entries.rows, ids)
    return Entries(*(array.take(order, axis=0) for array in entries))


def _checked(entries: Entries, words: list[str], parser: ArpaParser) -> Entries:
    """Sort one order's entries, and refuse an n-gram that is listed twice."""
    entries = _sorted(entries, len(words))
    repeats = np.flatnonzero(np.diff(locate(entries.rows, entries.rows)) == 0)
    if len(repeats):
        ngram = " ".join(words[word] for word in entries.rows[repeats[0]])
        first, second = entries.lines[repeats[0] :][:2]
        raise parser.error(f"{ngram!r} is already listed on line {first}.", line=int(second))
    return entries


def _has_seen_unknown(sections: list[Entries]) -> bool:
    """Whether `<unk>` was a word of the training text, rather than a share set aside for others."""
    *others, of_unknown, _ = sections[0].log10_probs
    if sections[1:] and len(sections[1].rows):
        return bool((sections[1].rows == len(others)).any())
    return bool(of_unknown > max(min(others), OOV_LOG10_PROB))


def _levels(sections: list[Entries]) -> list[Level]:
    """Link each order to the one below, emptying `sections` to save memory.

    Pruning may have dropped an n-gram's parent. That is put back as a context with no probability.
    """
    levels = []
    ids = len(sections[0].rows)
    while sections:
        rows, log10_probs, backoffs, _ = sections.pop()
        parents = locate(rows, sections[-1].rows) if sections else np.zeros(len(rows), np.int32)
        if (parents < 0).any():
            lost = np.unique(rows[parents < 0, :-1], axis=0)
            added = Entries(lost, *(np.full(len(lost), value, np.float32) for value in (np.nan, 0, 0)))
            sections[-1] = _sorted(Entries(*map(np.concatenate, zip(sections[-1], added, strict=True))), ids)
            parents = locate(rows, sections[-1].rows)
        levels.append(Level(rows[:, -1].copy(), parents, log10_probs, backoffs))
    return levels[::-1]
