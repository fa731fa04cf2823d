import gzip
import lzma
from pathlib import Path

import pytest

from rnnlm_jax import UserError
from rnnlm_jax.text import reading
from rnnlm_jax.text.normalizer import Normalizer

CLEAN = "la habitación doble\nuna <unk> noche\n"
WORDS = [["la", "habitación", "doble"], ["una", "<unk>", "noche"]]


def read(content, name="text", encoding="utf-8", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Normalizer(**options).read(name, encoding))


@pytest.mark.parametrize("tokenize", ["none", "13a"])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        "\ufeffla habitación doble\n\ufeffuna <unk> noche\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n"),
        CLEAN.rstrip(),
        "<s> la habitación doble </s>\r\n <s>\tuna <unk> noche </s> ",
        "<s>la habitación doble</s>\nuna <unk> noche </s>\n",
        "la\rhabitación doble\nuna <unk> noche\r\r\n",
    ],
)
def test_ways_of_saving_give_the_clean_words(content, tokenize, caplog):
    assert read(content, tokenize=tokenize) == WORDS
    assert not caplog.records


@pytest.mark.parametrize(("name", "module"), [("text.gz", gzip), ("text.xz", lzma)])
def test_compressed_files(name, module):
    packed = module.compress(("\ufeff" + CLEAN).encode())
    assert read(packed, name) == WORDS
    for broken in (packed[:-12], CLEAN.encode()):
        with pytest.raises(UserError, match="not a whole"):
            read(broken, name)


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-8-sig"])
def test_named_encodings(encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding) == WORDS


def test_other_separators_and_an_occasional_cr_are_gaps():
    assert read("a\u2028b\x85c\x0cd\re\xa0f\n\n \n<s> </s>\ng") == [
        [*"abcdef"],
        [],
        [],
        [],
        ["g"],
    ]


@pytest.mark.parametrize("line", [1, 2, 745, 746, 5000])
def test_undecodable_bytes_name_their_line(line):
    content = "buen día!\n".encode() * (line - 1) + "habitación\n".encode("latin-1") + b"fin\n"
    with pytest.raises(UserError, match=rf"line {line}: the byte 0xf3 .*data.encoding"):
        read(content)


@pytest.mark.parametrize("content", ["a b\rc d\r", "a b\rc d"])
def test_cr_ends_lines(content):
    assert read(content) == [["a", "b"], ["c", "d"]]


def test_overlong_line_is_refused(monkeypatch):
    monkeypatch.setattr(reading, "MAX_LINE_CHARACTERS", 20)
    assert len(read("a\n" + "b" * 20 + "\n")) == 2
    with pytest.raises(UserError, match="line 2: over the limit"):
        read("a\n" + "b" * 21 + "\n")


def test_marks_inside_a_line_are_dropped_with_one_warning(caplog):
    assert read("a\na </s> <s> b\nc <s> d\n") == [["a"], ["a", "b"], ["c", "d"]]
    assert ["line 2" in message for message in caplog.messages] == [True]


def test_a_no_break_space_is_a_gap(caplog):
    assert read("c\xa0d\ne\u202ff\u3000g") == [["c", "d"], ["e", "f", "g"]] and not caplog.text


def test_lowercase_and_13a():
    found = read('<s> Él said: "3.5 Euros, <UNK>?" </s>', lowercase=True, tokenize="13a")
    assert found == [["él", "said", ":", '"', "3.5", "euros", ",", "<unk>", "?", '"']]
