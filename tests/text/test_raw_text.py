"""Moses's tokenising and truecasing, and parallel text in one file."""

from pathlib import Path

import numpy as np
import pytest
from sacremoses import MosesTokenizer

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, Normalizer, UserError
from rnnlm_jax.text.pair_files import split_pairs
from rnnlm_jax.text.parallel import pairs_to_hold_out
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.text.text_files import open_text


@pytest.mark.parametrize(
    ("language", "line", "tokens"),
    [
        ("en", "R&D costs rose 3.5%, didn't they?", "R&D costs rose 3.5 % , didn 't they ?"),
        (
            "en",
            'Mr. Li\u2019s "plan" (see https://a.org/b?c=1).',
            'Mr. Li \u2019s " plan " ( see https://a.org/b?c=1 ) .',
        ),
        (
            "en",
            "Write to a.b@c.org at 10:30, and/or pay $5.",
            "Write to a.b@c.org at 10:30 , and/or pay $ 5 .",
        ),
        ("en", "An <unk> and \u01c2 stay.", "An <unk> and \u01c2 stay ."),
        ("fr", "L\u2019eau n'est pas là : pourquoi ?", "L\u2019 eau n' est pas là : pourquoi ?"),
        ("es", "¿Dónde está? ¡Aquí!", "¿ Dónde está ? ¡ Aquí !"),
    ],
)
def test_tokenising_and_back(language, line, tokens):
    normalizer = Normalizer(tokenize="moses", language=language)
    assert next(normalizer.sentences([line])) == tokens.split()
    assert normalizer.readable(tokens) == line


def test_ordinary_text_gets_the_tokens_of_sacremoses():
    generator = np.random.default_rng(0)
    parts = ["Mr.", "it's", "3,000.5", "(so)", "end.", "U.S.", '"Go!"', "well-known,", "a", "...", "¿é?"]
    lines = [" ".join(generator.choice(parts, 8)) for _ in range(50)]
    expected = [MosesTokenizer("en").tokenize(line, escape=False) for line in lines]
    assert list(Normalizer(tokenize="moses").sentences(lines)) == expected


def test_a_model_keeps_its_truecaser():
    train = ["We saw the Seine in Paris.", "Then we left the city, Paris."]
    rnnlm_jax.train_ngram(DataConfig(train, tokenize="moses"), NgramConfig(2, "witten_bell"), "first")
    rnnlm_jax.train_ngram(DataConfig(["a b"], tokenize="moses", truecaser="first"), NgramConfig(1), "second")
    for folder in ("first", "second"):
        normalizer = rnnlm_jax.load(folder).normalizer
        found = list(normalizer.sentences(["The city? Paris.", "PARIS we saw"]))
        assert found == [["the", "city", "?", "Paris", "."], ["Paris", "we", "saw"]]
    assert normalizer.readable("the city : we left . then ?") == "The city: we left. Then?"
    Path("bad").write_text("just three words")
    with pytest.raises(UserError, match="no truecasing model"):
        rnnlm_jax.train_ngram(DataConfig(train, tokenize="moses", truecaser="bad"))


def pairs_in(content, encoding="utf-8"):
    Path("pairs").write_bytes(content.encode(encoding))
    return [
        side.read_text(encoding).splitlines() for side in split_pairs(open_text("pairs", "pairs", encoding))
    ]


@pytest.mark.parametrize(
    "content",
    [
        'a "b"\tc\n\nd\té\n',
        '\ufeffa "b" \t c\t\r\n\r\nd\t\té',
        'a "b" ||| c\n \nd\t|||\té\n',
        '"a ""b"""\tc\n\nd\té\n',
        'a "b"\tc\tCC-BY\n\nd\té\tCC-BY\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_pairs_as_users_save_them(content, encoding):
    assert pairs_in(content, encoding) == [['a "b"', "", "d"], ["c", "", "é"]]


def test_quoted_speech_and_empty_sides_stay():
    assert pairs_in('"Go."\t"Va."\na\t\n\tb\n') == [['"Go."', "a", ""], ['"Va."', "", "b"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a b\nc d\n", "has no tab"),
        ("a\tb\nc\td\ne\n", "line 3: there are 1 fields"),
        ("a\tb\nc\td\ne\tf\tg\n", "line 3: there are 3 fields"),
        ("1\ta\tb\tx\n2\tc\td\ty\n", r"columns=\[2,3\]"),
        ("\n", "is empty"),
    ],
)
def test_files_that_are_not_pairs(content, message):
    with pytest.raises(UserError, match=message):
        pairs_in(content)


def test_held_out_pairs_are_usable_and_unseen():
    words = np.random.default_rng(0).integers(300, size=400)
    usable = np.arange(400) % 7 > 0
    (dev, test), left = pairs_to_hold_out(Sentences.of([str(word)] for word in words), usable, 2)
    assert len(dev) == len(test) == 17 and not set(dev) & set(test)
    assert all(usable[line] and (words == words[line]).sum() == 1 for line in [*dev, *test])
    assert left.sum() == usable.sum() - 34


def test_no_copy_of_a_held_out_source_is_trained_on():
    words = np.arange(400) % 50
    (dev, test), left = pairs_to_hold_out(Sentences.of([str(word)] for word in words), words >= 0, 2)
    held = {*words[dev], *words[test]}
    assert len(held) == len(dev) + len(test) > 0 and set(words[left]) == set(words) - held
