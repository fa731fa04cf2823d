import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rnnlm_jax.cli import train
from tests.helpers import small_arguments

SCRIPT = Path(sys.executable).with_name("rnnlm-train")


def sweep_command(texts, *arguments):
    return [SCRIPT, "-m", *small_arguments(texts), *arguments]


def sweep(command):
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_a_failing_job_loses_no_other(launcher, texts, trained, result_of):
    # 500,000 units fail only once the job has started, for lack of memory.
    out = "año 1, b"
    ended = sweep(sweep_command(texts, "model.hidden=500000,12", f"hydra/launcher={launcher}", f"out={out}"))
    assert ended.returncode == 2 and "1 of 2 jobs did not finish" in ended.stderr, ended.stderr
    good, bad = result_of(out)["runs"]
    assert (good["settings"], good["status"]) == ({"model.hidden": 12}, "finished")
    assert good["valid_perplexity"] == pytest.approx(trained.valid.perplexity, rel=1e-5)
    assert bad["status"] == "failed" and "GB of memory" in bad["error"] and bad["error"] in ended.stdout
    assert ("side by side" in ended.stdout) == (launcher != "basic")
    assert Path(out, "report.html").exists()


@pytest.mark.parametrize(
    ("launcher", "number", "epochs"),
    [([], signal.SIGINT, 10), (["hydra/launcher=joblib"], signal.SIGTERM, 60)],
)
def test_a_stopped_sweep_goes_on_without_redoing_finished_runs(launcher, number, epochs, texts, result_of):
    command = sweep_command(texts, f"train.max_epochs=1,{epochs}", "train.patience=60", "out=s", *launcher)
    first, second = Path("s/train.max_epochs=1"), Path(f"s/train.max_epochs={epochs}")

    def half_done():
        return any(second.glob("checkpoints/*[0-9]")) and '"finished"' in (first / "job.json").read_text()

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        deadline = time.monotonic() + 200
        while not half_done():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        # A terminal sends Ctrl-C to the whole group, and `kill` reaches only the sweep.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        printed = process.communicate(timeout=100)[1]
    assert process.returncode == 128 + number and "resume=true" in printed and "Traceback" not in printed
    assert not (second / "result.json").exists()
    log, begun = (first / "train.log").read_bytes(), (second / "metrics.jsonl").read_text().splitlines()[0]

    assert "already holds a sweep" in sweep(command).stderr
    resumed = sweep([SCRIPT, "-m", "out=s", "resume=true"])
    assert resumed.returncode == 0, resumed.stderr
    assert (first / "train.log").read_bytes() == log
    assert (second / "metrics.jsonl").read_text().splitlines()[0] == begun
    assert [len(run["epochs"]) for run in result_of("s")["runs"]] == [1, epochs]


def test_jobs_share_the_encoded_corpus_and_compiled_programs(monkeypatch, result_of):
    monkeypatch.setenv("RNNLM_CACHE", str(Path("cache").absolute()))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def cached():
        files = [*Path("cache/corpora").rglob("*.json"), *Path("cache").rglob("*all_steps*-cache")]
        return {path: path.stat().st_mtime_ns for path in files}

    assert train.main(["-m", "train.max_steps=3", "seed=1,2", "out=s"]) == 0
    before = cached()
    assert sum("all_steps" in path.name for path in before) == 1 < len(before)
    assert train.main(["-m", "seed=1,2,3", "out=s", "resume=true"]) == 0
    assert cached() == before
    runs = result_of("s")["runs"]
    assert [run["settings"] for run in runs] == [{"seed": seed} for seed in (1, 2, 3)]
    assert len({run["valid_perplexity"] for run in runs}) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.hiden=1,2", "Did you mean model.hidden?"),
        ("seed=1,1", "names a value twice"),
        ("seed=1,,", "is not valid"),
        ("seed=1,2 hydra/launcher=joblibb", "joblibb"),
        ("resume=true", "out=FOLDER"),
        ("resume=true out=absent", "holds no sweep"),
        ("seed=1,2 out=run", "holds a single run"),
    ],
)
def test_sweep_mistakes(arguments, message, run_copy, capsys):
    assert train.main(["-m", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
