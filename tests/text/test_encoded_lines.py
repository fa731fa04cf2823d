"""The compiled encoder, against splitting and looking up in Python."""

import logging
from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax import Normalizer, Vocabulary
from rnnlm_jax.text import encoded_lines, reading, spellings

KNOWN = ["</s>", "a", "ab", "abc", "é", "<unk>", "x\xa0y", "<", "\x01", *map(str, range(200))]
PIECES = [
    *KNOWN[1:30],
    "A",
    "É",
    "b",
    "abcd",
    "<S>",
    "</s>",
    "\u2028",
    "\n",
    "\n",
    "\r\n",
    "\n\ufeff",
    "\t",
    "e\u0301",
    "<UNK>",
    "  ",
]


@pytest.mark.parametrize(("lowercase", "canonical"), [(False, True), (True, True), (False, False)])
@pytest.mark.parametrize("seed", range(3))
def test_blocks_give_the_ids_and_warnings_of_single_lines(seed, lowercase, canonical, monkeypatch, caplog):
    generator = np.random.default_rng(seed)
    pieces = zip(generator.choice(PIECES, 3000), generator.choice([" ", " ", ""], 3000), strict=True)
    Path("text").write_bytes(("a\n" * 9 + "".join(map("".join, pieces))).encode())
    normalizer, vocabulary = Normalizer(lowercase, canonical=canonical), Vocabulary(KNOWN, [1] * len(KNOWN))
    caplog.set_level(logging.WARNING)
    lines = Path("text").read_bytes().decode().removesuffix("\n").split("\n")
    split = normalizer.running_text((line.removeprefix("\ufeff") for line in lines), "text")
    expected = [[*words, "</s>"] if words else [] for words in split]
    warnings = list(caplog.messages)
    caplog.clear()

    calls = []
    compiled = spellings.encode_lines
    monkeypatch.setattr(spellings, "encode_lines", lambda *args: calls.append(1) or compiled(*args))
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 13)
    monkeypatch.setattr(encoded_lines, "_CHARACTERS_PER_WORD", 0)
    blocks = list(encoded_lines.encode_blocks(reading.read_blocks("text"), normalizer, vocabulary, "text"))
    assert 50 < len(calls) < len(blocks)
    assert np.concatenate([block.lengths for block in blocks]).tolist() == list(map(len, expected))
    ids = vocabulary.encode(word for tokens in expected for word in tokens)
    np.testing.assert_array_equal(np.concatenate([block.ids for block in blocks]), ids)
    assert caplog.messages == warnings and len(warnings) == (0 if canonical else 2)
