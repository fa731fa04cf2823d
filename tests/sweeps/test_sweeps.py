import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

import rnnlm_jax
from rnnlm_jax.cli import sweep as sweeping
from rnnlm_jax.cli.main import main
from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.neural.kernels import loading
from rnnlm_jax.sweeps import job_devices
from rnnlm_jax.sweeps.job_devices import Accelerators
from rnnlm_jax.sweeps.jobs import is_running, job_folder
from tests.helpers import read_keys, small_arguments, write_files
from tests.test_examples import FILES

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


def test_a_job_at_submitits_time_limit_is_saved_and_the_sweep_reports(texts, result_of):
    limit = ["hydra/launcher=submitit_local", "hydra.launcher.timeout_min=1"]
    command = sweep_command(texts, "train.max_epochs=1,9999", "train.patience=9999", "out=s", *limit)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 200
        while not (
            any(Path("s").glob("*9999/checkpoints/*/record.json")) and any(Path("s").glob("*/result.json"))
        ):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        # The warning that submitit sends shortly before the limit.
        children = psutil.Process(process.pid).children(recursive=True)
        (job,) = (child for child in children if "train.max_epochs=9999" in command_line(child))
        job.parent().send_signal(signal.SIGUSR2)
        printed = process.communicate(timeout=100)[1]
    assert process.returncode == 2 and "Traceback" not in printed, printed
    short, long = result_of("s")["runs"]
    assert short["status"] == "finished" and "timeout_min" in long["error"]


def command_line(process):
    with suppress(psutil.Error):
        return process.cmdline()
    return []


@pytest.mark.parametrize(
    ("launcher", "number", "epochs"),
    [([], signal.SIGINT, 10), (["hydra/launcher=joblib"], signal.SIGTERM, 60)],
)
def test_a_stopped_sweep_goes_on_without_redoing_finished_runs(launcher, number, epochs, texts, result_of):
    command = sweep_command(texts, f"train.max_epochs=1,{epochs}", "train.patience=150", "out=s", *launcher)
    first, second = Path("s/train.max_epochs=1"), Path(f"s/train.max_epochs={epochs}")

    def half_done():
        return (
            any(second.glob("checkpoints/*/record.json")) and '"finished"' in (first / "job.json").read_text()
        )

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
        while not any(Path("s/run").glob("checkpoints/*/record.json")):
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
    assert main("train", ["-m", "seed=1,2,3", *f"hydra/launcher={launcher}".split(), "out=s"]) == 2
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
    assert main("train", ["-m", "seed=1,2", "hydra/launcher=submitit_slurm", *keys.split()]) == 130
    assert Path("cancelled").read_text() == f"--name={names[0]}\n"


def test_jobs_share_the_encoded_corpus_and_compiled_programs(monkeypatch, result_of):
    assert loading.available()
    # Building the kernels again would take most of this test's time.
    shutil.copytree(cache_folder("kernels"), "cache/kernels")
    monkeypatch.setenv("RNNLM_CACHE", str(Path("cache").absolute()))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")

    def cached():
        files = [*Path("cache/corpora").rglob("*.json"), *Path("cache").rglob("*all_steps*-cache")]
        return {path: path.stat().st_mtime_ns for path in files}

    assert main("train", ["-m", "train.max_steps=3", "seed=1,2", "out=s"]) == 0
    before = cached()
    assert sum("all_steps" in path.name for path in before) == 1 < len(before)
    assert main("train", ["-m", "seed=1,2,3", "out=s", "resume=true"]) == 0
    assert cached() == before
    runs = result_of("s")["runs"]
    assert [run["settings"] for run in runs] == [{"seed": seed} for seed in (1, 2, 3)]
    assert len({run["valid_perplexity"] for run in runs}) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.hiden=1,2", "Did you mean model.hidden?"),
        ("seed=1,1", "names a value twice"),
        ("seed=1,many", "seed"),
        ("seed=1,2 out=- resume=true", "out=FOLDER"),
        ("seed=1,,", "is not valid"),
        ("seed=1,2 hydra/launcher=joblibb", "joblibb"),
        ("resume=true", "out=FOLDER"),
        ("resume=true out=absent", "holds no sweep"),
        ("seed=1,2 out=run", "holds a single run"),
    ],
)
def test_sweep_mistakes(arguments, message, run_copy, capsys):
    assert main("train", ["-m", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.fixture
def in_process(monkeypatch):
    """Jobs run in this process, which saves their start-up."""

    def call(command, log, environment):
        name, *arguments = command[len(sweeping._JOB_COMMAND) :]
        return main(name, arguments), False

    monkeypatch.setattr("rnnlm_jax.sweeps.jobs._call", call)


def jobs_of(folder):
    """Each job's settings and state, by its folder's name."""
    return {file.parent.name: json.loads(file.read_text()) for file in Path(folder).glob("*/job.json")}


def test_an_ngram_sweep_gives_folders_that_can_be_mixed(in_process, command, texts, result_of):
    data = f"data.train={texts}/train data.valid={texts}/valid"
    command(f"ngram -m {data} ngram.order=2,3 ngram.smoothing=choice(witten_bell) arpa=lm.arpa out=s")
    names = [f"s/ngram.order={order}+ngram.smoothing=witten_bell" for order in (2, 3)]
    command(f"ngram {data} ngram.order=3 ngram.smoothing=witten_bell out=alone")
    assert result_of(names[1])["valid"] == result_of("alone")["valid"] != result_of(names[0])["valid"]
    command(f"mix lms=[{names[0]},{names[1]}/lm.arpa] text={texts}/valid out=mixed")
    assert len(result_of("mixed")["weights"]) == 2
    assert command("ngram -m out=s resume=true").count("finished earlier") == 2
    assert "a sweep of rnnlm-ngram" in command("train -m out=s resume=true", 2)
    assert "each job's folder" in command("ngram -m ngram.order=2,3 arpa=a/b.arpa", 2)


def test_a_job_with_lists_has_no_comma_in_its_name():
    names = {job_folder(Path("s"), {"orders": orders, "seed": "1"}).name for orders in ("[2,3]", "[2_3]")}
    assert len(names) == 2 and "," not in "".join(names)


def test_a_sweep_with_commas_in_its_folders_resumes(run_copy, command, texts, result_of):
    settings = dict(argument.split("=") for argument in small_arguments(texts)) | {"seed": "1"}
    job = Path("s/model.hidden=12,seed=1")
    job.parent.mkdir()
    run_copy.rename(job)
    record = {"version": 1, "settings": settings, "side_by_side": False, "state": "finished", "error": None}
    (job / "job.json").write_text(json.dumps(record))
    keys = settings | {"model.hidden": "choice(12)", "seed": "range(1,2)"}
    Path("s/sweep.json").write_text(json.dumps({"version": 1, "keys": keys}))
    assert "finished earlier" in command("train -m out=s resume=true")
    assert [run["name"] for run in result_of("s")["runs"]] == [job.name]


@pytest.mark.parametrize(
    "keys",
    [
        {"--config-name": "x"},
        {"recipe": "x.yaml,rnnlm"},
        {"hydra.sweeper.custom_search_space": "a.b"},
        {"hydra.launcher.setup": "[echo]"},
        {"hydra.launcher.partition": "a;echo"},
        {"hydra.job.env_set.PATH": "bin"},
    ],
)
def test_a_sweeps_folder_names_no_code_or_file_of_settings(keys, command):
    Path("s").mkdir()
    Path("s/sweep.json").write_text(json.dumps({"version": 1, "keys": keys}))
    assert "Give that key again" in command("train -m out=s resume=true", 2)


def test_a_piped_sweep_prints_its_result_and_keeps_its_models(capsys):
    assert main("ngram", ["-m", "ngram.order=0,2", "out=-"]) == 2
    printed = capsys.readouterr()
    assert [run["status"] for run in json.loads(printed.out)["runs"]] == ["failed", "finished"]
    assert rnnlm_jax.load(json.loads(printed.out)["folder"]).path.name == "ngram.order=2"


PRINT_ARGUMENTS = "import json, sys; sys.exit(json.dumps(sys.argv[2:]))"


def test_each_job_reads_the_files_that_are_swept(monkeypatch):
    monkeypatch.setattr(sweeping, "_JOB_COMMAND", (sys.executable, "-c", PRINT_ARGUMENTS))
    conf = Path("año 1, ${b}")
    files = {
        "paper.yaml": "defaults: [task: mine]\nseed: 7\n"
        "hydra: {mode: MULTIRUN, sweeper: {params: {model.classes: '3,4'}}}",
        "task/mine.yaml": "data: {corpus: ptb}\nmodel: {hidden: 30}",
        "model/wide.yaml": "name: gru\nhidden: 90",
    }
    for name, text in files.items():
        (conf / name).parent.mkdir(parents=True, exist_ok=True)
        (conf / name).write_text(text)
    assert main("train", ["-cd", str(conf), "-cn", "paper", "model=wide,lstm,feedforward", "out=s"]) == 2
    found = set()
    for job in jobs_of("s").values():
        keys = read_keys(json.loads(job["error"]))
        assert (keys.seed, keys.data.corpus) == (7, "ptb")
        found.add((keys.model.name, keys.model.hidden, keys.model.classes))
    assert found == {
        (*model, n) for model in [("gru", 90), ("lstm", 30), ("feedforward", 64)] for n in (3, 4)
    }


def test_an_experiment_sweep_shares_stages(in_process, command, result_of):
    write_files(**{name.replace(".", "_"): text for name, text in FILES.items()})
    texts = "parallel.train=train parallel.dev=dev parallel.test=dev target=en"
    lists = "nbest.dev=dev.nbest nbest.test=dev.nbest lm_feature=none"
    small = "orders=[2] model.hidden=4 train.max_steps=2"
    command(f"experiment -m {texts} {lists} {small} tune.restarts=0,1 'out=a, b'")
    first, second = (
        {stage["stage"] for stage in result_of(f"a, b/tune.restarts={n}")["stages"] if not stage["reused"]}
        for n in (0, 1)
    )
    assert second < first and {name.partition("-")[0] for name in second} == {"system", "scores"}
    assert [run["status"] for run in result_of("a, b")["runs"]] == ["finished"] * 2
    assert "holds no experiment" in command("experiment reuse=absent", 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::optuna.exceptions.ExperimentalWarning")
def test_optuna_minimises_perplexity_past_failed_jobs(in_process, command, texts, result_of):
    # A discount of 1 or more is refused.
    search = """
        defaults: [override hydra/sweeper: optuna]
        ngram: {order: 2, smoothing: kneser_ney}
        hydra:
          mode: MULTIRUN
          sweeper:
            n_trials: 6
            sampler: {n_startup_trials: 3}
            params: {ngram.discount: 'interval(0.01, 1.6)'}
    """
    Path("search.yaml").write_text(search)
    assert "Add data.valid" in command(f"ngram -cn search data.train={texts}/train", 2)
    assert "did not finish" in command(
        f"ngram -cn search data.train={texts}/train data.valid={texts}/valid out=s"
    )
    best = result_of("s")["best"]
    found = yaml.safe_load(Path("s/optimization_results.yaml").read_text())
    assert (found["best_params"], found["best_value"]) == (best["settings"], best["valid_perplexity"])

    Path("search.yaml").unlink()
    finished = sum(job["state"] == "finished" for job in jobs_of("s").values())
    printed = command("ngram -m out=s resume=true hydra.sweeper.n_trials=8")
    assert len(jobs_of("s")) == 8 and printed.count("finished earlier") == finished > 1
