import json
import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.experiment import comparison, first_pass
from rnnlm_jax.experiment.stages import Stages, work_folder
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.translation.alignment_models import Aligner
from tests.experiment.helpers import SMALL, TEXTS, config_of, lines_of, remade, write_texts
from tests.helpers import Stopped, snapshot, stopping


def test_a_rerun_redoes_only_what_changed(copy, result_of, monkeypatch, capsys):
    before = result_of("run")
    Path("train.x").write_bytes(Path("train.x").read_bytes().replace(b"\n", b" \r\n"))
    assert main("experiment", [*TEXTS, "out=run", "resume=true"]) == 0
    assert remade(result_of("run")) == [] and result_of("run")["rows"] == before["rows"]

    for side in ("x", "<i>"):
        Path(f"test.{side}").write_text("\n".join(lines_of(f"test.{side}")[:3]))
    fewer = ["out=run", "resume=true", "overwrite=true", "orders=[2]", "more_smoothings=[]"]
    with monkeypatch.context() as patch:
        patch.setattr(first_pass.Decoder, "decode", Mock(side_effect=KeyboardInterrupt))
        assert main("experiment", fewer) == 130
        assert main("experiment", [*TEXTS, *SMALL, "out=unfinished"]) == 130
    assert main("translate", ["system=unfinished", "text=test.x"]) == 2
    assert "has not finished" in capsys.readouterr().err and not Path("unfinished/result.json").exists()
    Path("run/stages/system-rnn-2/weights.json").unlink()
    assert main("experiment", ["out=run", "resume=true"]) == 0
    tested = [f"system-{name}-2-test" for name in ("ngram", "rnn", "mixture", "ngram+rnn")]
    assert sorted(remade(result_of("run"))) == sorted(["lists-2-test", "system-rnn-2", *tested, "scores"])


def test_other_settings_or_texts_do_not_replace_a_finished_experiment(copy, command):
    before = snapshot("run")
    for keys, difference in (
        ("resume=true model.hidden=9", "model.hidden"),
        ("resume=true orders=[2]", "orders"),
        ("resume=true source=<i> target=x", "source, target"),
        ("resume=true parallel.train=dev", "its inputs"),
    ):
        printed = command(f"experiment out=run {keys}", 2)
        assert f"differs in {difference}" in printed and "overwrite=true" in printed
    assert snapshot("run") == before


def test_a_rerun_keeps_the_finished_system_until_the_new_one_is_whole(copy, command, monkeypatch, result_of):
    before = snapshot("run")
    Path("links").write_text("0-0\n")
    for file in ("typo", "links"):
        command(f"experiment out=run resume=true overwrite=true align.file={file}", 2)
        assert snapshot("run") == before

    with monkeypatch.context() as patch:
        patch.setattr(comparison, "score_on_test", Mock(side_effect=KeyboardInterrupt))
        command("experiment out=run resume=true overwrite=true model.hidden=9", 130)
    assert {path for path, content in snapshot("run").items() if before.get(path, content) != content} == {
        Path("run/experiment.json")
    }
    command("translate system=run text=test.x out=old")
    assert lines_of("old/best.txt") == lines_of(Path("run", result_of("run")["best"]["translations"]))

    command("experiment out=run resume=true")
    assert remade(result_of("run")) == ["scores"] and not Path("run/pending").exists()
    mixture = rnnlm_jax.load(
        Path("run").rename("moved") / "stages/mixture-network-3-ngram-3-modified_kneser_ney"
    )
    assert mixture.components[0].model.network.config.hidden == 9


@pytest.mark.parametrize(
    "pattern", ["phrases/targets.npy", "ngram-?-modified_kneser_ney/trie-*/children.npy"]
)
def test_a_damaged_stage_is_refused_and_made_again(pattern, copy, command):
    for file in Path("run/stages").glob(pattern):
        content = file.read_bytes()
        file.write_bytes(content[:200].ljust(len(content), b"\x7f"))
    assert f"{file.name} is damaged" in command("translate system=run text=test.x", 2)
    command("experiment out=run resume=true overwrite=true orders=[2] more_bptt=[] more_smoothings=[]")
    command("translate system=run text=test.x")


def test_another_experiments_stages_are_taken_over(copy, command, result_of):
    config = config_of("run")
    config.orders, config.more_smoothings = [2], []
    Path("run/stages/system-rnn-2-test/best.txt").write_text("damaged")
    before = snapshot("run")
    result = rnnlm_jax.run_experiment(config, "second", reuse=["absent", "train.x", "second", "run"])
    assert remade(result_of("second")) == ["system-rnn-2-test", "scores"]
    assert result.rows == result_of("run")["rows"][:3] and snapshot("run") == before
    assert len(list(Path("second/stages/lists-2-dev/graphs").iterdir())) == 43
    mixture = json.loads(Path("second", result.rows[2]["model"], "mixture.json").read_text())
    assert {Path(model["path"]).parent for model in mixture["components"]} == {Path.cwd() / "second/stages"}
    shutil.rmtree("run")
    assert rnnlm_jax.load(Path("second", result.rows[2]["model"])).components
    command("translate system=second text=test.x out=out")
    assert lines_of("out/best.txt") == lines_of(Path("second", result.best["translations"]))
    with pytest.raises(rnnlm_jax.UserError, match="put it in a list"):
        rnnlm_jax.run_experiment(config, "third", reuse="second")


@pytest.mark.parametrize("fault", [None, "key", "revision", "unfinished", "replaced meanwhile"])
def test_only_a_whole_and_equal_stage_is_taken_over(fault, monkeypatch):
    def run(folder, need=1, revision=1, others=()):
        def build(out):
            (out / "file").write_text(folder)
            if (folder, fault) == ("other", "unfinished"):
                raise KeyboardInterrupt
            return {}

        with suppress(KeyboardInterrupt):
            Stages(Path(folder), others=others).run("one", [need], build, revision=revision)

    def copy_and_replace(source, target, copy_file=shutil.copyfile):
        copy_file(source, target)
        run("other", need=3)

    run("other", need=1 + (fault == "key"), revision=1 + (fault == "revision"))
    if fault == "replaced meanwhile":
        monkeypatch.setattr(shutil, "copyfile", copy_and_replace)
    run("own", others=[Path("other")])
    assert Path("own/stages/one/file").read_text() == ("own" if fault else "other")
    assert [path.name for path in Path("own").iterdir()] == ["stages"]


def test_a_stage_of_another_revision_is_made_again():
    stamps = [
        Stages(Path()).run("one", [], lambda _: {}, revision=number)[1]["stamp"] for number in (1, 1, 2, 2)
    ]
    assert stamps[0] == stamps[1] != stamps[2] == stamps[3]


def test_stopped_stages_go_on_to_the_same_lists(finished, command, monkeypatch):
    write_texts(Path())
    monkeypatch.setattr(first_pass, "_BLOCK_SENTENCES", 20)
    line = shlex.join(
        ["experiment", *TEXTS, *SMALL, "orders=[2]", "tune.max_rounds=2", "decoder.beam=10", "out=run"]
    )
    # In alignment, in the last round of tuning, and in dev's second block. Each run has its own count.
    for owner, name, calls in (
        (Aligner, "expect", 7),
        (first_pass.Decoder, "decode", 2),
        (first_pass.Decoder, "decode", 2),
    ):
        with stopping(monkeypatch, owner, name, after=calls), pytest.raises(Stopped):
            command(line)
        assert len(list(Path("run/stages").glob("*/work"))) == 1
    with (
        stopping(monkeypatch, first_pass.Decoder, "decode") as decoded,
        stopping(monkeypatch, comparison, "rescored_system", after=0),
        pytest.raises(Stopped),
    ):
        command(line)
    assert [call[4] for call in decoded] == [20, 40, 0, 20, 40] and not list(
        Path("run/stages").glob("*/work")
    )
    own, whole = Path("run/stages"), finished / "run/stages"
    for file in ("alignment/alignment.txt", "translator-2/weights.json", "lists-2-dev/graphs/00041.wg"):
        assert (own / file).read_bytes() == (whole / file).read_bytes()
    lists = [load_lists(folder / "lists-2-dev/lists.npz") for folder in (own, whole)]
    np.testing.assert_equal(*((list(one.hypotheses), one.sentences, one.matrix()) for one in lists))


def test_a_resumed_stages_seconds_count_the_work_that_was_kept():
    def stopped(out):
        (work_folder(out) / "checkpoint").touch()
        began = (out / "stage.json").stat().st_mtime
        os.utime(work_folder(out) / "checkpoint", (began + 100, began + 100))
        raise Stopped

    with pytest.raises(Stopped):
        Stages(Path()).run("one", [], stopped, resumes=True)
    (stages := Stages(Path())).run("one", [], lambda _: {}, resumes=True)
    assert int(stages.timings[0].seconds) == 100
