import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rnnlm_jax.cli import sweep as sweeping
from rnnlm_jax.cli import train
from rnnlm_jax.sweeps import job_devices
from rnnlm_jax.sweeps.job_devices import Accelerators
from rnnlm_jax.sweeps.jobs import is_running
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
    [([], signal.SIGINT, 10), (["hydra/launcher=joblib"], signal.SIGTERM, 150)],
)
def test_a_stopped_sweep_goes_on_without_redoing_finished_runs(launcher, number, epochs, texts, result_of):
    command = sweep_command(texts, f"train.max_epochs=1,{epochs}", "train.patience=150", "out=s", *launcher)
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


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_killing_a_sweep_saves_and_ends_its_job(launcher, texts):
    endless = ["train.max_epochs=99999", "train.patience=99999", "train.min_improvement=0"]
    command = sweep_command(texts, *endless, f"hydra/launcher={launcher}", "out=s")
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        deadline = time.monotonic() + 200
        while not any(Path("s/run").glob("checkpoints/*[0-9]")):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        started = psutil.Process(process.pid).children(recursive=True)
        (job,) = (child.pid for child in started if "rnnlm_jax.cli.job" in child.cmdline())
        process.kill()
        while is_running(job):
            assert time.monotonic() < deadline
            time.sleep(0.02)
    for child in started:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    assert "Stopped and saved" in Path("s/run/train.log").read_text()


# Fails if another job has its GPU.
HOLD_A_GPU = """
import os, sys, time
gpu = os.environ["CUDA_VISIBLE_DEVICES"]
os.mkdir(gpu), time.sleep(1), os.rmdir(gpu)
sys.exit(f"had {gpu}")
"""


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=3", "submitit_local"])
def test_side_by_side_jobs_have_a_gpu_each(launcher, monkeypatch, tmp_path, result_of):
    monkeypatch.setattr(sweeping, "find_accelerators", lambda: Accelerators("gpu", ("4", "7")))
    in_folder = f"import os; os.chdir({str(tmp_path)!r})"
    monkeypatch.setattr(sweeping, "_JOB_COMMAND", (sys.executable, "-c", in_folder + HOLD_A_GPU))
    assert train.main(["-m", "seed=1,2,3", *f"hydra/launcher={launcher}".split(), "out=s"]) == 2
    errors = [run["error"] for run in result_of("s")["runs"]]
    assert len(errors) == 3 and set(errors) <= {"had 4", "had 7"}


@pytest.mark.parametrize("accelerators", [Accelerators("gpu", ("a", "b", "c")), Accelerators("tpu")])
def test_no_two_jobs_hold_the_same_accelerator(accelerators, tmp_path):
    def hold(count):
        with accelerators.claimed(count, tmp_path) as environment:
            names = environment.get("CUDA_VISIBLE_DEVICES", "all").split(",")
            for name in names:
                (tmp_path / name).mkdir()
            time.sleep(0.05)
            for name in names:
                (tmp_path / name).rmdir()
        return len(names)

    with ThreadPoolExecutor(6) as pool:
        counts = list(pool.map(hold, [2, 2, 1, 3, 9, 1]))
    assert counts == ([2, 2, 1, 3, 3, 1] if accelerators.gpus else [1] * 6)


@pytest.mark.parametrize(
    ("printed", "visible", "gpus"),
    [("gpu 2", None, ("0", "1")), ("gpu 2", "5,GPU-af", ("5", "GPU-af")), ("cpu 2", "5", ())],
)
def test_a_sweep_keeps_to_the_gpus_that_it_was_given(printed, visible, gpus, monkeypatch):
    monkeypatch.setattr(job_devices, "_PRINT_DEVICES", f"print({printed!r})")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert job_devices.find_accelerators().gpus == gpus


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ("require_accelerator=true devices=2", ["hydra.launcher.gpus_per_node=2"]),
        ("require_accelerator=true hydra.launcher.gres=gpu:a100:1", ["hydra.launcher.gres=gpu:a100:1"]),
        ("", []),
    ],
)
def test_slurm_jobs_get_the_gpus_they_require_and_end_with_the_sweep(keys, asked, monkeypatch):
    Path("scancel").write_text('#!/bin/sh\necho "$@" > cancelled\n')
    Path("scancel").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    names = []

    def launch(base, jobs, overrides, typed):
        assert [override for override in overrides if "gpu" in override] == asked and jobs.sweep_pid is None
        names.append(overrides[-1].removeprefix("hydra.launcher.name="))
        raise KeyboardInterrupt

    monkeypatch.setattr(sweeping, "_launch", launch)
    assert train.main(["-m", "seed=1,2", "hydra/launcher=submitit_slurm", *keys.split()]) == 130
    assert Path("cancelled").read_text() == f"--name={names[0]}\n"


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
