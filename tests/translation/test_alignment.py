from pathlib import Path

import numpy as np
import pytest
from nltk.translate import AlignedSent, IBMModel1, IBMModel2

from rnnlm_jax import UserError
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation import alignment_models, lexicon, links
from rnnlm_jax.translation.alignment import align, stemmed, symmetrized
from rnnlm_jax.translation.alignment_models import Aligner
from rnnlm_jax.translation.config import AlignConfig
from rnnlm_jax.translation.hmm import EVEN_JUMPS, NULL_PROB, expect_hmm
from rnnlm_jax.translation.links import import_links, links_as_text, read_links
from tests.helpers import Stopped, stopping
from tests.slow_translation import (
    agreed_counts,
    as_links,
    bitext_of,
    grow_diag_final_and,
    hmm_counts,
    random_links,
    random_pairs,
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(alignment_models, "_BLOCK_CELLS", 40)
    monkeypatch.setattr(lexicon, "_BLOCK_TOKENS", 50)
    monkeypatch.setattr(links, "_BLOCK_TOKENS", 25)


def trained(pairs, direction, models):
    """The aligner, and a function that names the entries of its two tables for words, hidden word first."""
    bitext = bitext_of([pair[::-1] for pair in pairs] if direction else pairs)
    aligner = Aligner(bitext, with_ibm2="ibm2" in models)
    for model in models:
        aligner.maximize(model, aligner.expect(model))
    ranks, starts, _, slots = aligner.lexicon
    targets = np.array(bitext.target.types)[np.argsort(ranks)].tolist()
    sources = np.repeat(bitext.source.types, np.diff(starts)).tolist()

    def named(pair_values, null_values):
        return {
            (source, targets[rank])[:: -1 if direction else 1]: value
            for source, rank, value in zip(
                sources, slots["rank"], pair_values[:, direction].tolist(), strict=True
            )
            if rank != lexicon.EMPTY
        } | {(None, word): null_values[at] for at, word in enumerate(bitext[1 - direction].types) if at}

    return aligner, named(slots["probs"], aligner.tables[direction].null_lexicon), named


def aligned(bitext, config, checkpoint="round.npz"):
    align(bitext, config, Path("links"), Path(checkpoint))
    return read_links(Path("links"), bitext)


@pytest.mark.parametrize("words", [3, 40, 3000])
def test_each_pair_of_words_has_its_own_slot(words):
    pairs = random_pairs(words, 200, 9, words)
    found = Aligner(bitext_of(pairs)).emissions(bitext_of(pairs)).slots.tolist()
    cells = [(left, right) for source, target in pairs for left in source for right in target]
    assert len(set(zip(cells, found, strict=True))) == len(set(cells)) == len(set(found))


@pytest.mark.parametrize("direction", [0, 1])
@pytest.mark.parametrize(
    ("nltk_model", "models"), [(IBMModel1, ["ibm1"] * 2), (IBMModel2, ["ibm1"] * 4 + ["ibm2"] * 2)]
)
def test_the_ibm_models_are_nltks(nltk_model, models, direction):
    """NLTK miscounts a word that comes twice in a sentence, so none does."""
    pairs = random_pairs(0, 40, 4, repeats=False)
    expected = nltk_model([AlignedSent(target, source) for source, target in pairs], 2).translation_table
    for (hidden, observed), actual in trained(pairs, direction, models)[1].items():
        assert actual == pytest.approx(expected[observed][hidden], rel=1e-5)


def summed_over_alignments(pairs, direction):
    aligner, probabilities, named = trained(pairs, direction, ["ibm1", "hmm", "hmm"])
    jumps = dict(enumerate(aligner.tables[direction].jumps, -(len(aligner.tables[direction].jumps) // 2)))
    return aligner, named, jumps, *hmm_counts(pairs, probabilities, jumps)


@pytest.mark.parametrize("direction", [0, 1])
def test_the_hmms_sum_over_every_alignment_and_agree(direction):
    pairs = random_pairs(1, 25, 4)
    aligner, named, jumps, expected, posteriors = summed_over_alignments(pairs, direction)
    *_, reverse_posteriors = summed_over_alignments([pair[::-1] for pair in pairs], 1 - direction)
    expected.update(agreed_counts(pairs, posteriors, reverse_posteriors))
    counts = aligner.expect("hmm")
    null_counts, _, jump_counts = counts.tables[direction]
    events = named(counts.lexicon, null_counts) | dict(zip(jumps, jump_counts, strict=True))
    for event, count in events.items():
        assert count == pytest.approx(expected[event], rel=1e-5)
    best = aligner.best_links("hmm", slice(None))[direction]
    rows = [row for matrix in posteriors for row in matrix]
    assert [row[link + 1] for row, link in zip(rows, best, strict=True)] == pytest.approx(
        list(map(max, rows))
    )


def dense_forward_backward(emissions, jumps):
    """With the whole transition matrix, in float64: the posteriors, and the counts of the jumps."""
    states = emissions.shape[1]
    distances = len(jumps) // 2 + np.arange(states) - np.arange(states)[:, None]
    weights = jumps[distances[:, 1:]] / jumps[distances[:, 1:]].sum(axis=1, keepdims=True)
    moves = np.pad(
        (1 - NULL_PROB) * ((1 - EVEN_JUMPS) * weights + EVEN_JUMPS / (states - 1)), ((0, 0), (1, 0))
    )
    steps = [(moves * row, NULL_PROB * row[0] * np.eye(states)) for row in emissions.astype(float)]
    alphas, betas = [np.eye(states)[0]], [np.ones(states)]
    for forward, backward in zip(steps, steps[::-1], strict=True):
        alphas.append((alpha := alphas[-1] @ sum(forward)) / alpha.sum())
        betas.insert(0, (beta := sum(backward) @ betas[0]) / beta.sum())
    posteriors, counts = [], np.zeros(len(jumps))
    for alpha, step, beta in zip(alphas, steps, betas[1:], strict=False):
        moved, stayed = (joint := alpha[:, None] * np.array(step) * beta) / joint.sum()
        posteriors += [stayed.sum(), *moved.sum(axis=0)[1:]]
        np.add.at(counts, distances, moved)
    return posteriors, counts


def test_long_sentences_keep_their_precision():
    generator = np.random.default_rng(0)
    observed, hidden = np.array([[200, 1, 33, 90, 16, 7], [15, 120, 16, 1, 47, 32]])
    jumps = 10 ** generator.uniform(-12, 6, 241)
    shapes = zip(observed, hidden + 1, strict=True)
    emissions = [10 ** generator.uniform(-12, 0, shape).astype(np.float32) for shape in shapes]
    posteriors, counts = zip(*(dense_forward_backward(matrix, jumps) for matrix in emissions), strict=True)
    probs = np.concatenate(emissions, axis=None)
    np.testing.assert_allclose(expect_hmm(probs, observed, hidden, jumps, True), sum(counts), 1e-4, 1e-6)
    np.testing.assert_allclose(probs, np.concatenate(posteriors), 1e-4, 1e-6)


def test_the_number_of_cores_changes_no_bit(monkeypatch):
    parameters = []
    for cores in (1, 5):
        monkeypatch.setattr(alignment_models, "usable_cores", lambda cores=cores: cores)
        parameters.append(trained(random_pairs(0, 80, 9, 30), 0, ["ibm1", "ibm2", "hmm"])[0].parameters())
    np.testing.assert_equal(*parameters)


def test_each_round_is_a_checkpoint(monkeypatch):
    bitext, config = bitext_of(random_pairs(0, 80, 9, 30)), AlignConfig(2, 1, 2)
    expected = aligned(bitext, config, "whole.npz")
    with stopping(monkeypatch, Aligner, "expect", after=4), pytest.raises(Stopped):
        aligned(bitext, config)
    with stopping(monkeypatch, Aligner, "expect") as rounds:
        np.testing.assert_array_equal(aligned(bitext, config), expected)
        assert len(rounds) == 1
        Path("round.npz").write_bytes(Path("round.npz").read_bytes()[:-50])
        np.testing.assert_array_equal(aligned(bitext, config), expected)
        assert len(rounds) == 6


def test_symmetrising_follows_the_definition():
    pairs, generator = random_pairs(2, 300, 7), np.random.default_rng(0)
    target_links = [generator.integers(-1, len(source), len(target)) for source, target in pairs]
    source_links = [generator.integers(-1, len(target), len(source)) for source, target in pairs]
    expected = [
        grow_diag_final_and(
            {(i, j) for j, i in enumerate(one_way) if i >= 0},
            {(i, j) for i, j in enumerate(other_way) if j >= 0},
        )
        for one_way, other_way in zip(target_links, source_links, strict=True)
    ]
    actual = symmetrized(bitext_of(pairs), np.concatenate(target_links), np.concatenate(source_links))
    np.testing.assert_array_equal(actual, as_links(bitext_of(pairs), expected))


def test_a_cipher_with_a_swap_is_aligned():
    sources = [source for source, _ in random_pairs(3, 200, 6, 20, repeats=False) if len(source) > 2]
    bitext = bitext_of(
        [(words, [word.upper() for word in (words[1], words[0], *words[2:])]) for words in sources]
    )
    expected = [{(0, 1), (1, 0), *((at, at) for at in range(2, len(words)))} for words in sources]
    np.testing.assert_array_equal(aligned(bitext, AlignConfig()), as_links(bitext, expected))


def test_stems_are_lower_case_prefixes():
    stems = stemmed(Sentences.of([["Élections", "in", "élection"], [], ["IN", "elect"]]))
    assert list(stems) == ["élect in élect", "", "in elect"]
    assert stems.ids.tolist() == [1, 2, 1, 2, 3]


def test_forms_that_occur_once_are_aligned_by_their_stems():
    pairs = [(["house", "green"], ["maison", "verte"]), (["green", "house"], ["verte", "maison"])] * 5
    pairs += [(["house"], ["maison"]), (["green"], ["verte"])] * 5
    bitext = bitext_of([*pairs, (["Greens", "houses"], ["maisons", "vertes"])])
    last_line = links_as_text(aligned(bitext, AlignConfig()), bitext).splitlines()[-1]
    assert last_line == b"0-1 1-0"


def test_links_survive_their_file_however_it_is_saved():
    pairs = random_pairs(4, 29, 5) + random_pairs(0, 1, 130)
    bitext, sets, file = bitext_of(pairs), random_links(0, pairs), Path("links")
    file.write_bytes(links_as_text(as_links(bitext, sets), bitext))
    lines = file.read_text().splitlines()
    assert set() in sets and [sorted(line.split()) for line in lines] == [
        sorted(f"{i}-{j}" for i, j in pair_links) for pair_links in sets
    ]
    file.write_bytes(
        ("\ufeff" + "".join("\t ".join(line.split()[::-1] * 2) + "\r\n" for line in [*lines, ""])).encode()
    )
    kept = np.arange(30) % 3 > 0
    Path("imported").write_bytes(b"".join(import_links(file, bitext.select(kept), kept, "utf-8")))
    actual = read_links(Path("imported"), bitext.select(kept))
    np.testing.assert_array_equal(
        actual, as_links(bitext.select(kept), [pair_links for n, pair_links in enumerate(sets) if n % 3])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0-0\n", "has 1, and the training text 2"),
        ("\n0-2\n", "line 2: '0-2' is no link between 1 source and 2 target"),
        ("\n\n0-0\n", "has 3, and the training text 2"),
        *(
            (f"0-0 {link}\n\n", f"line 1: '{link}'")
            for link in ("0:0", "0", "0-", "-0", "0-0-0", "1-0", "0-é")
        ),
        ("\n0-0000000000", "line 2: '0-0000000000'"),
    ],
)
def test_bad_links_are_located(text, message):
    Path("links").write_text(text)
    with pytest.raises(UserError, match=message):
        list(import_links(Path("links"), bitext_of([(["a"], ["b", "c"])] * 2), np.ones(2, bool), "utf-8"))
