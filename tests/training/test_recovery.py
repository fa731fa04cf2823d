"""A run is never lost: signals, crashes, divergence, full disks and damage."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
from filelock import FileLock

import rnnlm_jax
from rnnlm_jax import OptimizerConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.store.output import LOCK_FILE
from rnnlm_jax.training.monitoring.reporter import Reporter
from rnnlm_jax.training.step.updates import Updater
from tests.helpers import assert_trees_close, last_wins, small_arguments, small_config

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def assert_same_as_unbroken(folder, trained):
    assert_trees_close(rnnlm_jax.load(folder).weights, trained.model.weights, 0)
    logged = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
    curve = [record["valid_perplexity"] for record in logged if record["event"] == "validation"]
    assert curve[-3:] == [epoch["valid_perplexity"] for epoch in trained.epochs]


def train_in_a_process(prelude, arguments):
    program = f"import os, sys\n{prelude}\nfrom rnnlm_jax.cli.main import main\nsys.exit(main('train'))"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, timeout=300
    )


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number, trained, texts, monkeypatch, capsys):
    before = signal.getsignal(number)
    with monkeypatch.context() as patch:
        patch.setattr(
            Reporter,
            "stepped",
            lambda _, progress, *rest: progress.steps > 20 and signal.raise_signal(number),
        )
        assert main("train", [*small_arguments(texts), "out=run"]) == 128 + number
    assert "Stopped and saved at step" in capsys.readouterr().err
    assert signal.getsignal(number) is before
    assert rnnlm_jax.evaluate(rnnlm_jax.load("run"), texts / "valid").perplexity > trained.valid.perplexity
    assert main("train", ["out=run", "resume=true"]) == 0
    assert_same_as_unbroken("run", trained)


@posix_only
def test_kill_9_at_awkward_moments(trained, texts):
    """One run, killed just before each of these file operations in turn."""
    arguments = [*small_arguments(texts), "train.checkpoint_seconds=0", "out=run", "resume=true"]
    moments = [
        ("os.rename", "run/vocabulary.json"),
        ("os.mkdir", "1/carry"),
        ("os.rename", "3/record.json"),
        ("shutil.rmtree", "checkpoints/3"),
        ("os.rename", "run/result.json"),
    ]
    for event, ending in moments:
        prelude = (
            f"sys.addaudithook(lambda event, details: event == {event!r} and "
            f"any(str(detail).endswith({ending!r}) for detail in details) and os.kill(os.getpid(), 9))"
        )
        process = train_in_a_process(prelude, arguments)
        assert process.returncode == -9, (ending, process.stderr)
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('\0\0\n{"event": "tra')
    assert main("train", arguments) == 0
    assert_same_as_unbroken("run", trained)


def test_a_run_stopped_by_a_limit_can_be_extended(trained, texts):
    assert main("train", [*small_arguments(texts), "train.max_steps=7", "out=run"]) == 0
    assert main("train", ["out=run", "resume=true", "train.max_steps=null"]) == 0
    assert_same_as_unbroken("run", trained)


def test_resuming_a_finished_run_changes_nothing(trained, run_copy, texts, result_of):
    Path("moved").write_bytes((texts / "train").read_bytes().replace(b"\n", b"\r\n"))
    assert main("train", [f"out={run_copy}", "resume=true", "data.train=moved"]) == 0
    assert result_of(run_copy) == result_of(trained.folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "already holds a run"),
        (["resume=true", "model.hidden=13"], "model.hidden was 12 and is now 13"),
        (["resume=true", "model.classes=6", "seed=2"], "model.classes was 5 and is now 6; seed was 1"),
        (["resume=true", "data.train=changed"], "the words of data.train have changed"),
        (["resume=true", "data.valid=changed"], "the words of data.valid have changed"),
    ],
)
def test_refusals_name_the_difference_and_touch_nothing(arguments, message, run_copy, texts, capsys):
    Path("changed").write_text((texts / "train").read_text() + "w1\n")

    def contents():
        return {
            path: path.read_bytes() for path in run_copy.rglob("*") if path.is_file() and path.name != ".lock"
        }

    before = contents()
    assert main("train", last_wins(*small_arguments(texts), *arguments, f"out={run_copy}")) == 2
    assert message in capsys.readouterr().err
    assert contents() == before


def test_two_trainers_cannot_share_a_folder(run_copy, texts):
    with FileLock(run_copy / LOCK_FILE), pytest.raises(UserError, match="Another process"):
        rnnlm_jax.train(small_config(texts), run_copy, resume=True)


def test_a_non_finite_loss_rolls_back_and_lowers_the_rate(trained, run_copy, texts, monkeypatch, caplog):
    step = Updater._sparse_step

    def unstable(self, state, index, batch, rate_scale):
        state, loss = step(self, state, index, batch, rate_scale)
        return state, jnp.where(rate_scale > 0.5, jnp.nan, loss)

    monkeypatch.setattr(Updater, "_sparse_step", unstable)
    result = rnnlm_jax.train(small_config(texts, max_epochs=4), run_copy, resume=True)
    saved = trained.epochs[-1]["step"]
    assert f"not finite at step {saved + 1}: rolling back to step {saved}" in caplog.text
    assert result.epochs[-1]["rate_scale"] == 0.25
    assert result.valid.perplexity < trained.valid.perplexity


def test_real_divergence_gives_up_with_advice(texts, caplog):
    config = small_config(texts)
    config.optimizer = OptimizerConfig("sgd", 1e38, clip=None)
    with pytest.raises(UserError, match=r"after 3 rollbacks.*lower optimizer.rate"):
        rnnlm_jax.train(config, "run")
    assert caplog.text.count("rolling back") == 3
    with pytest.raises(UserError, match="diverged"):
        rnnlm_jax.load("run")


def test_a_run_that_diverges_with_a_finite_loss_leaves_no_model(texts, command):
    keys = " ".join(small_arguments(texts))
    assert "diverged" in command(f"train {keys} optimizer.name=sgd optimizer.rate=3000 out=run", 2)
    assert not Path("run/result.json").exists()
    assert "diverged" in command(f"eval lm=run text={texts}/test", 2)
    command(f"train {keys} out=run overwrite=true")
    command(f"eval lm=run text={texts}/test")


@posix_only
def test_a_full_disk_leaves_the_last_checkpoint_whole(trained, texts):
    """A limit on file size makes writes fail part-way, in Orbax's native code too, as a full disk does."""
    assert main("train", [*small_arguments(texts), "train.max_epochs=1", "out=run"]) == 0
    limit = Path("run/run.json").stat().st_size + 10
    prelude = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))"
    arguments = ["out=run", "resume=true", "train.max_epochs=3"]
    process = train_in_a_process(prelude, arguments)
    assert process.returncode == 2 and "run/tensorboard" in process.stderr
    # Without the settings, TensorBoard's file is smaller than a checkpoint's.
    prelude += "; from rnnlm_jax.training.monitoring import tensorboard; tensorboard.hparams = lambda *_: ()"
    process = train_in_a_process(prelude, arguments)
    assert process.returncode == 2 and "Cannot save a checkpoint" in process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["1"]
    assert main("train", ["out=run", "resume=true"]) == 0
    assert_same_as_unbroken("run", trained)


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_damage_to_any_file_is_reported_or_harmless(damage, trained, run_copy):
    reported = 0
    for path in [path for path in run_copy.rglob("*") if path.is_file() and "carry" not in path.parts]:
        whole = path.read_bytes()
        middle = len(whole) // 2
        if damage == "delete":
            path.unlink()
        else:
            path.write_bytes(
                whole[:middle] + (b"\x01" * 4 + whole[middle + 4 :] if damage == "flip" else b"")
            )
        try:
            assert_trees_close(rnnlm_jax.load(run_copy).weights, trained.model.weights, 0)
        except UserError as error:
            assert "damaged" in str(error) or re.search("no model|no checkpoint", str(error))
            reported += 1
        path.write_bytes(whole)
    assert reported >= 5


def test_a_newer_format_is_refused(run_copy):
    description = run_copy / "run.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match="version 99"):
        rnnlm_jax.load(run_copy)
