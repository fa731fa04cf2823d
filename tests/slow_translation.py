"""Slow twins of the translator's parts, from their definitions, and random text for them."""

import math
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

import numpy as np

from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import PhraseConfig
from rnnlm_jax.translation.hmm import EVEN_JUMPS, NULL_PROB
from rnnlm_jax.translation.links import Links, links_as_text
from rnnlm_jax.translation.phrase_scoring import build_phrase_table
from rnnlm_jax.translation.phrase_table import PhraseTable


def random_pairs(seed, count, longest, words=6, repeats=True):
    generator = np.random.default_rng(seed)

    def sentence(letter):
        return [f"{letter}{w}" for w in generator.choice(words, generator.integers(1, longest + 1), repeats)]

    return [(sentence("s"), sentence("t")) for _ in range(count)]


def bitext_of(pairs):
    return Bitext(*map(Sentences.of, zip(*pairs, strict=True)))


def random_links(seed, pairs):
    generator = np.random.default_rng(seed)
    return [
        {(i, j) for i, j in np.ndindex(len(source), len(target)) if generator.random() < 0.9 / len(source)}
        for source, target in pairs
    ]


def as_links(bitext, sets):
    rows = [
        (bitext.source.bounds[n] + i, bitext.target.bounds[n] + j)
        for n, own in enumerate(sets)
        for i, j in sorted(own)
    ]
    return Links(*np.array(rows, np.int64).reshape(-1, 2).T.copy())


def table_of(pairs, links, max_length=7, smoothing="none", folder=None):
    """The product's phrase table, built in `folder`."""
    folder = folder or Path(tempfile.mkdtemp(dir="."))
    (folder / "work").mkdir(parents=True, exist_ok=True)
    bitext = bitext_of(pairs)
    (folder / "links").write_bytes(links_as_text(as_links(bitext, links), bitext))
    build_phrase_table(bitext, folder / "links", PhraseConfig(max_length, smoothing), folder, folder / "work")
    return PhraseTable.load(folder)


def hmm_counts(pairs, probability, jumps):
    """Over every alignment in turn: the expected jumps, and each pair's posteriors [target, 1 + source]."""
    counts, posteriors = Counter(), []
    for source, target in pairs:
        size, paths = len(source), {}
        for path in product(range(size + 1), repeat=len(target)):
            chance, here, events = 1.0, 0, []
            for there, word in zip(path, target, strict=True):
                chance *= (
                    probability[source[there - 1], word] if there else NULL_PROB * probability[None, word]
                )
                if there:
                    learned = jumps[there - here] / sum(jumps[other - here] for other in range(1, size + 1))
                    chance *= (1 - NULL_PROB) * ((1 - EVEN_JUMPS) * learned + EVEN_JUMPS / size)
                    events.append(there - here)
                    here = there
            paths[path] = chance, events
        total, by_place = sum(chance for chance, _ in paths.values()), np.zeros((len(target), size + 1))
        for path, (chance, events) in paths.items():
            by_place[range(len(target)), path] += chance / total
            for event in events:
                counts[event] += chance / total
        posteriors.append(by_place)
    return counts, posteriors


def agreed_counts(pairs, posteriors, reverse_posteriors):
    """Expected pairs of words, with None for no word, from the two directions' `hmm_counts`."""
    counts = Counter()
    for (source, target), own, reverse in zip(pairs, posteriors, reverse_posteriors, strict=True):
        for j, word in enumerate(target):
            counts[None, word] += own[j, 0]
            for i, partner in enumerate(source):
                counts[partner, word] += math.sqrt(own[j, i + 1] * reverse[i, j + 1])
    return counts


def grow_diag_final_and(one_way, other_way):
    links = one_way & other_way

    def free(i, j):
        return [all(a != i for a, _ in links), all(b != j for _, b in links)]

    before = None
    while before != links:
        before = set(links)
        for i, j in sorted(one_way | other_way):
            for step in [(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)] * (
                (i, j) in links
            ):
                near = (i + step[0], j + step[1])
                if near in one_way | other_way and any(free(*near)):
                    links.add(near)
    for link in (*sorted(one_way, key=lambda link: link[1]), *sorted(other_way)):
        if all(free(*link)):
            links.add(link)
    return links


def phrase_scores(pairs, links, max_length):
    """Moses's ten probabilities for each phrase pair, without smoothing."""
    words = Counter()
    for (source, target), own in zip(pairs, links, strict=True):
        words.update((source[i], target[j]) for i, j in own)
        words.update((word, None) for i, word in enumerate(source) if all(a != i for a, _ in own))
        words.update((None, word) for j, word in enumerate(target) if all(b != j for _, b in own))

    def lexical(sentences, own, span, side):
        def probability(word, given):
            pair = (given, word) if side else (word, given)
            return words[pair] / sum(count for other, count in words.items() if other[1 - side] == given)

        givens = (
            [sentences[1 - side][link[1 - side]] for link in own if link[side] == at] or [None] for at in span
        )
        return math.prod(
            np.mean([probability(sentences[side][at], one) for one in each])
            for at, each in zip(span, givens, strict=True)
        )

    seen = defaultdict(list)
    for pair, own in zip(pairs, links, strict=True):
        spans = (
            [range(a, b) for b in range(len(side) + 1) for a in range(max(b - max_length, 0), b)]
            for side in pair
        )
        corners = own | {(-1, -1), tuple(map(len, pair))}
        for s, t in product(*spans):
            if any(i in s for i, _ in own) and all((i in s) == (j in t) for i, j in own):
                kinds = [
                    {(True, False): 0, (False, True): 1}.get(((a, j) in corners, (b, j) in corners), 2)
                    for a, b, j in ((s.start - 1, s.stop, t.start - 1), (s.stop, s.start - 1, t.stop))
                ]
                texts = " ".join(pair[0][s.start : s.stop]), " ".join(pair[1][t.start : t.stop])
                seen[texts].append((lexical(pair, own, s, 0), lexical(pair, own, t, 1), *kinds))
    totals = [Counter(texts[side] for texts, rows in seen.items() for _ in rows) for side in (0, 1)]
    return {
        texts: [
            len(rows) / totals[1][texts[1]],
            max(row[0] for row in rows),
            len(rows) / totals[0][texts[0]],
            max(row[1] for row in rows),
            *(
                (sum(row[at] == kind for row in rows) + 0.5) / (len(rows) + 1.5)
                for at in (2, 3)
                for kind in range(3)
            ),
        ]
        for texts, rows in seen.items()
    }


def table_entries(table):
    texts = zip(
        table.source.spelled(table.sources).texts(), table.target.spelled(table.targets).texts(), strict=True
    )
    return dict(
        zip(texts, np.exp(np.hstack([table.scores, table.reordering]).astype(float)).tolist(), strict=True)
    )


def derivations(words, entries, limit, covered=frozenset(), last=(-1, 0), onward=(0, 0, 0)):
    """Every one's words, and its features but the language model's."""
    if len(covered) == len(words):
        yield [], np.zeros(14)
        return
    gap = min(set(range(len(words))) - covered)
    for start, end in ((a, b) for b in range(len(words) + 1) for a in range(b)):
        if (
            covered & set(range(start, end))
            or abs(start - last[1]) > limit
            or (start > gap and end - gap > limit)
        ):
            continue
        text = " ".join(words[start:end])
        options = [
            (target.split(), np.log(scores), 0)
            for (source, target), scores in entries.items()
            if source == text
        ]
        for phrase, logs, penalty in options or [([text], np.zeros(10), -100)] * (end == start + 1):
            kind = np.eye(3)[0 if start == last[1] else 1 if end == last[0] else 2]
            own = [
                *logs[:4],
                -len(phrase),
                1,
                penalty,
                *(kind * logs[4:7]),
                *(kind * onward),
                -abs(start - last[1]),
            ]
            for rest, features in derivations(
                words, entries, limit, covered | set(range(start, end)), (start, end), logs[7:]
            ):
                yield phrase + rest, features + own
