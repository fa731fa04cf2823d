"""The slow twin of the n-gram code: dictionaries, and each smoothing's formula for one context at a time."""

from collections import Counter
from functools import cache

import numpy as np

TINY = 3e-6


def count(lines, order):
    counts = Counter()
    for line in lines:
        words = ("<s>", *line.split(), "</s>")
        for end in range(2, len(words) + 1):
            counts.update(words[end - n : end] for n in range(1, min(order, end) + 1))
    return counts


def as_lmplz_tallies(lines, order, plain, adjusted):
    """The last n-gram in its sorting order, and that one's ends, go by their plain counts."""
    ids = {word: index for index, word in enumerate(dict.fromkeys(["<s>", "</s>", *" ".join(lines).split()]))}
    longest = [ngram for ngram in plain if len(ngram) == order or ngram[0] == "<s>"]
    last = max(longest, key=lambda ngram: [ids[word] for word in reversed(ngram)])
    return adjusted | {last[start:]: plain[last[start:]] for start in range(len(last))}


def distributions(lines, words, order, smoothing, weights=()):
    """A function from a context to the probabilities of `words`, the last of which is `<unk>`."""
    plain = count(lines, order)
    counts = dict(plain)
    if "kneser" in smoothing:
        counts |= Counter(ngram[1:] for ngram in plain if len(ngram) > 1)
    modified = smoothing == "modified_kneser_ney"
    tallied = as_lmplz_tallies(lines, order, plain, counts) if modified else counts
    uniform = np.array([1.0] * (len(words) - 1) + [modified or ("<unk>",) in plain])
    size = uniform.sum()

    def shares(seen, n):
        total, having = seen.sum(), Counter(c for ngram, c in tallied.items() if len(ngram) == n)
        y = having[1] / (having[1] + 2 * having[2]) if having[1] else 0
        if modified:
            discounts = [k - (k + 1) * y * having[k + 1] / having[k] if having[k] else 0 for k in (1, 2, 3)]
            discounts = discounts if min(discounts) > TINY else [0.5, 1, 1.5]
            return np.array([c and c - discounts[min(c, 3) - 1] for c in seen]) / total
        if smoothing == "witten_bell":
            return seen / (total + np.count_nonzero(seen))
        if smoothing == "jelinek_mercer":
            return weights[n - 1] * seen / total
        if smoothing == "additive":
            return (seen + (seen > 0)) / (total + size)
        if smoothing == "good_turing":
            return np.array([c * (katz(c, having) if n > 1 else 1) for c in seen]) / total
        return np.maximum(seen - (y if 0 < y < 1 else 0.5), 0) / total

    @cache
    def after(context):
        seen = np.array([counts.get((*context, word), 0) for word in words])
        if smoothing == "additive_plain":
            return uniform * (seen + 1) / (seen.sum() + size)
        lower = after(context[1:]) if context else uniform / size
        if not seen.any():
            return lower
        own, unseen = shares(seen, len(context) + 1), (seen == 0) * uniform
        if smoothing not in ("kneser_ney_backoff", "good_turing", "additive") or not (
            context or unseen.any()
        ):
            mixed = own + (1 - own.sum()) * lower
            if modified or smoothing == "jelinek_mercer" or not unseen.any() or mixed @ unseen >= TINY:
                return mixed
        if unseen.any() and 1 - own.sum() < TINY:
            own *= seen.sum() / (seen.sum() + 1)
        if lower @ unseen < TINY:
            return own / own.sum() + lower * unseen
        return own + (1 - own.sum()) * lower * unseen / (lower @ unseen)

    return lambda history: after(("<s>", *history)[-order:][len(history) + 1 >= order :])


def katz(r, having):
    k = max((c for c in having if c <= 8), default=1) - 1
    if not (0 < r <= k and having[1]) or (k + 1) * having[k + 1] == having[1]:
        return 1
    turing, common = (r + 1) * having[r + 1] / (r * having[r]), (k + 1) * having[k + 1] / having[1]
    kept = (turing - common) / (1 - common)
    return kept if TINY < kept < 1 and turing <= 1 else 1


def arpa_entries(text):
    """Each n-gram's log10 probability and back-off."""
    entries, order = {}, 0
    for fields in filter(None, map(str.split, text.splitlines())):
        if fields[0].startswith("\\"):
            order = int(fields[0][1]) if fields[0].endswith("-grams:") else 0
        elif order:
            entries[tuple(fields[1 : order + 1])] = float(fields[0]), float([*fields, 0][order + 1])
    return entries


def arpa_log10_prob(entries, ngram):
    if ngram in entries:
        return entries[ngram][0]
    if len(ngram) == 1:
        return -7
    return entries.get(ngram[:-1], (0, 0))[1] + arpa_log10_prob(entries, ngram[1:])
