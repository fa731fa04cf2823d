from pathlib import Path

import numpy as np
import pytest
from nltk.translate import AlignedSent, IBMModel1, IBMModel2

from rnnlm_jax import UserError
from rnnlm_jax.translation import alignment_models
from rnnlm_jax.translation.alignment import align, read_links, symmetrized, write_links
from rnnlm_jax.translation.alignment_models import Aligner, find_cells
from rnnlm_jax.translation.config import AlignConfig
from tests.slow_translation import (
    as_links,
    bitext_of,
    grow_diag_final_and,
    hmm_counts,
    random_links,
    random_pairs,
)


def trained(pairs, reverse, models):
    """The aligner, and a function that names the entries of its two tables for words, hidden word first."""
    bitext = bitext_of([pair[::-1] for pair in pairs] if reverse else pairs)
    cells = find_cells(bitext)
    aligner = Aligner(bitext, cells, reverse)
    for model in models:
        aligner.maximize(model, aligner.expect(model))
    sides = [[side.types[word] for word in words] for side, words in zip(bitext, cells[2:], strict=True)]
    keys = [
        *zip(*sides[:: -1 if reverse else 1], strict=True),
        *((None, word) for word in bitext[not reverse].types[1:]),
    ]
    return aligner, lambda pair_values, null_values: dict(
        zip(keys, [*pair_values, *null_values[1:]], strict=True)
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("nltk_model", "models"), [(IBMModel1, ["ibm1"] * 2), (IBMModel2, ["ibm1"] * 4 + ["ibm2"] * 2)]
)
def test_the_ibm_models_are_nltks(nltk_model, models, reverse, monkeypatch):
    """NLTK miscounts a word that comes twice in a sentence, so none does."""
    monkeypatch.setattr(alignment_models, "_BLOCK_CELLS", 40)
    pairs = random_pairs(0, 40, 4, repeats=False)
    expected = nltk_model([AlignedSent(target, source) for source, target in pairs], 2).translation_table
    aligner, named = trained(pairs, reverse, models)
    for (hidden, observed), actual in named(aligner.lexicon, aligner.null_lexicon).items():
        assert actual == pytest.approx(expected[observed][hidden], abs=1e-9)


@pytest.mark.parametrize("reverse", [False, True])
def test_the_hmm_sums_over_every_alignment(reverse):
    pairs = random_pairs(1, 25, 4)
    aligner, named = trained(pairs, reverse, ["ibm1", "hmm", "hmm"])
    jumps = dict(enumerate(aligner.jumps, -(len(aligner.jumps) // 2)))
    expected, posteriors = hmm_counts(pairs, named(aligner.lexicon, aligner.null_lexicon), jumps)
    pair_values, null_values, _, jump_counts = aligner.expect("hmm")
    for event, count in (
        named(pair_values, null_values) | dict(zip(jumps, jump_counts, strict=True))
    ).items():
        assert count == pytest.approx(expected[event], abs=1e-9)
    assert [row[link + 1] for row, link in zip(posteriors, aligner.links, strict=True)] == pytest.approx(
        list(map(max, posteriors))
    )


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
    np.testing.assert_array_equal(align(bitext, AlignConfig()), as_links(bitext, expected))


def test_links_survive_their_file_however_it_is_saved():
    pairs = random_pairs(4, 30, 5)
    bitext, sets, file = bitext_of(pairs), random_links(0, pairs), Path("links")
    write_links(as_links(bitext, sets), bitext, file)
    lines = file.read_text().splitlines()
    assert set() in sets and [sorted(line.split()) for line in lines] == [
        sorted(f"{i}-{j}" for i, j in pair_links) for pair_links in sets
    ]
    file.write_bytes(
        ("\ufeff" + "".join("\t ".join(line.split()[::-1] * 2) + "\r\n" for line in [*lines, ""])).encode()
    )
    kept = np.arange(30) % 3 > 0
    actual = read_links(file, bitext.select(kept), kept)
    np.testing.assert_array_equal(
        actual, as_links(bitext.select(kept), [pair_links for n, pair_links in enumerate(sets) if n % 3])
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0-0\n", "has 1, and the training text 2"),
        ("\n0-2\n", "line 2: '0-2' is no link between 1 source and 2 target"),
        ("0:0\n\n", "line 1: '0:0'"),
    ],
)
def test_bad_links_are_located(text, message):
    Path("links").write_text(text)
    with pytest.raises(UserError, match=message):
        read_links(Path("links"), bitext_of([(["a"], ["b", "c"])] * 2), np.ones(2, bool))
