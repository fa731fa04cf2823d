"""Which lines, totals and references belong together."""

from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DecoderOutput, UserError
from tests.helpers import write_files


def test_longer_references_need_their_first_id(command, result_of):
    write_files(list="1 ||| b ||| ||| 0\n2 ||| c ||| ||| 0\n", ref="a\nb\nc\nd\ne\n")
    for keys in ("", "sentences=1:2"):
        assert "refs_start=0" in command(f"rescore nbest=list refs=ref {keys}", 2)
    for start, errors in ((0, 0), (1, 100)):
        command(f"rescore nbest=list refs=ref refs_start={start} out=out")
        assert result_of("out")["wer"] == errors


def test_fairseqs_detokenised_lines_keep_their_places(command):
    write_files(list="H-3\t-1\t▁no ▁tr am ▁.\nD-3\t-1\tNo tram.\nH-1\t-2\t▁o k\nD-1\t-2\tOk\n")
    command("rescore nbest=list out=out")
    assert Path("out/best.txt").read_text() == "\nOk\n\nNo tram.\n"
    command("rescore nbest=list subwords=sentencepiece sentences=3:4 out=out")
    assert Path("out/best.txt").read_text() == "no tram .\n"


def test_words_and_a_score_need_a_size(command):
    write_files(list="a b\t-1.5\na c\t-2\n")
    assert "size=N" in command("rescore nbest=list", 2)


def round_of(features, rows, weights):
    """Each sentence's totals also hold a penalty that is not listed."""
    return [
        f"{row % 3} ||| w{row} ||| F= {' '.join(map(str, features[row]))} ||| "
        f"{features[row] @ weights - 100 * (row % 3):.6f}"
        for row in rows
    ]


@pytest.mark.parametrize("seed", range(3))
def test_merged_totals_are_those_of_the_last_rounds_weights(seed):
    generator = np.random.default_rng(seed)
    features, (early, late) = generator.normal(size=(90, 3)).round(3), generator.normal(size=(2, 3))
    first = round_of(features, range(60), early)
    folder = rnnlm_jax.rescore(DecoderOutput([first, round_of(features, range(45, 90), late)])).folder
    fields = [line.split("|||") for line in (folder / "nbest.txt").read_text().splitlines()]
    expected = {f"w{row}": features[row] @ late - 100 * (row % 3) for row in range(90)}
    assert {words.strip(): float(total) for _, words, _, total in fields} == pytest.approx(expected, abs=1e-3)

    short = round_of(features, range(55, 65), late)
    features[45:, 2] = 0
    for last in (short, round_of(features, range(45, 90), late)):
        with pytest.raises(UserError, match="do not compare"):
            rnnlm_jax.rescore(DecoderOutput([first, last]))
