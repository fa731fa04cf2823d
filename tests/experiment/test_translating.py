import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from tests.experiment.helpers import lines_of
from tests.helpers import last_wins
from tests.stored import STORED


def test_translating_repeats_the_best_system(copy, result_of):
    shutil.move("run", "moved")
    Path("text").write_bytes(
        b"\xef\xbb\xbf" + Path("test.x").read_bytes().replace(b"\n", b"\r\n") + b"never |0-1|\tseen|UNK"
    )
    assert main("translate", ["system=moved", "text=text", "write_graphs=true", "out=out"]) == 0
    *found, last = lines_of("out/best.txt")
    assert found == lines_of(f"moved/{result_of('moved')['best']['translations']}") and found[3] == ""
    assert last == "never |0-1| seen|UNK" and result_of("out")["sentences"] == 54 == len(
        list(Path("out/graphs").iterdir())
    )
    assert rnnlm_jax.rescore(rnnlm_jax.DecoderOutput(["out/nbest.txt"]), "again").sentences == 54


def test_a_model_in_the_search_learns_from_corrections_only_after_translating(copy, result_of):
    lm, before = (
        "run/stages/network-2",
        rnnlm_jax.load("run/stages/network-2").fingerprint(),
    )
    # The source word s1 is nearly always w1, and this user wants w10.
    Path("text").write_text("s1\n" * 8 + "\n")
    Path("edits").write_text("w10\n" * 8)
    assert (
        main(
            "translate",
            ["system=run", "text=text", f"lm={lm}", "corrections=edits", "dynamic_rate=2", "out=out"],
        )
        == 0
    )
    found, result = lines_of("out/best.txt"), result_of("out")
    assert lines_of("out/static.txt") == ["w1"] * 8 + [""] and (found[0], found[-2:]) == ("w1", ["w10", ""])
    assert (
        result["system"] in ("rnn-2", "ngram+rnn-2")
        and rnnlm_jax.load("run/stages/network-2").fingerprint() == before
    )
    translator = rnnlm_jax.Translator("run", lm, dynamic_rate=2)
    for expected in found[:8]:
        assert translator.translate("s1") == expected
        translator.learn("w10")
    assert translator.translate("") == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corrections=test.<i>", "Give it as lm="),
        ("lm=run/stages/ngram-2-witten_bell corrections=test.<i>", "Leave out corrections="),
        ("lm=run/stages/network-2 corrections=dev.<i>", "test.x has 53, dev.<i> has 43"),
        pytest.param(f"lm={STORED / 'v2_gru'}", "from left to right", id="backward"),
        ("beam=3", "without lm="),
        ("tags=test.x", "had no tuples.tags"),
        ("system=run/stages", "holds no experiment"),
    ],
)
def test_mistakes_in_translating(arguments, message, finished, monkeypatch, capsys):
    monkeypatch.chdir(finished)
    assert main("translate", last_wins("system=run", "text=test.x", *arguments.split(" ", 1))) == 2
    assert message in capsys.readouterr().err and not Path("outputs").exists()
