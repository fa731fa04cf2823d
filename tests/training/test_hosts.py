"""Two processes on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import jax
import pytest

import rnnlm_jax
from rnnlm_jax import DistributedConfig, OptimizerConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.neural.sharding import memory
from rnnlm_jax.training import hosts
from rnnlm_jax.training.joining import coordinator_addresses, place_in_cluster
from tests.helpers import assert_trees_close, small_arguments, small_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="JAX joins CPU processes only on Linux")

SGD = ["optimizer.name=sgd", "optimizer.rate=0.5", "optimizer.clip=null", "train.max_epochs=2", "out=run"]
HEARTBEAT = 10


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def start_pair(texts):
    started = []

    def start(*arguments, slurm=False, second=(), prelude="", name="train", data=None):
        port = free_port()
        for number in range(2):
            joining = [
                f"distributed.coordinator=127.0.0.1:{port}",
                "distributed.processes=2",
                f"distributed.process_id={number}",
            ]
            environment = {"JAX_NUM_CPU_DEVICES": "2"}
            if slurm:
                joining = ["distributed.cluster=slurm"]
                environment |= {
                    "SLURM_JOB_ID": "1",
                    "SLURM_STEP_NODELIST": "127.0.0.1",
                    "SLURM_NTASKS": "2",
                    "SLURM_PROCID": str(number),
                    "SLURM_LOCALID": str(number),
                    "JAX_COORDINATOR_PORT": str(port),
                    "SLURM_STEP_NUM_NODES": "1",
                }
            program = f"import sys\n{prelude}\nfrom rnnlm_jax.cli.main import main\nsys.exit(main({name!r}))"
            training = [*(data or small_arguments(texts)), *SGD] if name == "train" else []
            command = [sys.executable, "-c", program, *training, *arguments, *joining]
            started.append(
                subprocess.Popen(
                    [*command, *(second if number else ())],
                    env=os.environ | environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="module")
def alone(texts, tmp_path_factory):
    config = replace(small_config(texts, max_epochs=2), optimizer=OptimizerConfig("sgd", 0.5, clip=None))
    return rnnlm_jax.train(config, tmp_path_factory.mktemp("alone"), devices=1)


def finish(pair, status=0):
    printed = [process.communicate(timeout=200)[0] for process in pair]
    assert [process.returncode for process in pair] == [status] * 2, printed
    assert "Traceback" not in "".join(printed), printed
    return printed


def wait_for_a_checkpoint(pair):
    while not any(Path("run/checkpoints").glob("*/record.json")):
        assert pair[0].poll() is None, pair[0].communicate()
        time.sleep(0.02)


def test_two_processes_route_tokens_as_accelerators_do(start_pair, alone):
    finish(start_pair("devices=4", "train.word_layer=batched"))
    assert_trees_close(rnnlm_jax.load("run").weights, alone.model.weights, 2e-5)


@pytest.mark.parametrize("classes", ["model.classes=20", "model.class_file=one_class"])
def test_two_processes_equal_one_device_on_real_text(classes, start_pair, real_data):
    words = sorted(set((real_data / "eutrans/training.en").read_text("latin-1").split()))
    Path("one_class").write_text("".join(f"{word} 0\n" for word in words))
    data = ["task=tourist", "model.hidden=8", "train.max_steps=20", classes]
    pair = start_pair("devices=4", data=data)
    assert main("train", [*data, *SGD, "devices=1", "out=alone"]) == 0
    finish(pair)
    assert_trees_close(rnnlm_jax.load("run").weights, rnnlm_jax.load("alone").weights, 2e-5)


def test_two_processes_give_the_same_weights_and_one_writes(start_pair, alone, result_of, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "compiled")
    # Tables cross in several pieces, as large ones do.
    prelude = "import rnnlm_jax.neural.sharding.placement as placement; placement._PIECE_BYTES = 1000"
    leader, other = finish(start_pair("devices=4", "samples=2", slurm=True, prelude=prelude))
    assert_trees_close(rnnlm_jax.load("run").weights, alone.model.weights, 2e-5)
    result = result_of("run")
    assert (result["devices"], result["processes"]) == (4, 2)
    assert result["test"]["perplexity"] == pytest.approx(alone.test.perplexity, rel=1e-5)
    assert "Sampled sentences" in leader and "epoch" in leader
    # Gloo prints as it connects, and so does XLA's GPU plugin, if installed, as it loads.
    assert [line for line in other.splitlines() if not re.search("Gloo|peer|absl::|cudart", line)] == []
    logged = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [record["epoch"] for record in logged if record["event"] == "validation"] == [1, 2]
    # On GPUs, processes of which only some hit the compilation cache would hang.
    assert list(Path("compiled").glob("*")) == []


# Longer than the 30 seconds for which Gloo waits at a first collective.
LATE = """
import time, jax, rnnlm_jax.training.run as run
def late(function):
    return lambda *arguments: (time.sleep(33 * jax.process_index()), function(*arguments))[1]
"""


def test_a_process_may_be_late(start_pair):
    pairs = [
        start_pair("train.max_steps=1", "devices=2", f"out={name}", prelude=f"{LATE}{name} = late({name})")
        for name in ("run.find_origin", "run.Stepper.start")
    ]
    for pair in pairs:
        finish(pair)


def test_two_processes_measure_one_table(start_pair, result_of):
    sizes = ["model.hidden=8", "vocabulary_size=50", "tokens=20000", "seconds=0.1"]
    leader, other = finish(start_pair(*sizes, "devices=2,4", "out=out", name="bench"))
    assert "words/s" in leader and "words/s" not in other
    assert [(row["devices"], row["processes"]) for row in result_of("out")["rows"]] == [(2, 2), (4, 2)]


@pytest.mark.parametrize(("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGSTOP)], ids=str)
def test_when_one_dies_the_other_exits_and_the_run_resumes(victim, number, start_pair, alone):
    pair = start_pair("train.checkpoint_seconds=0", f"distributed.heartbeat_seconds={HEARTBEAT}")
    wait_for_a_checkpoint(pair)
    pair[victim].send_signal(number)
    survivor = pair[1 - victim]
    printed = survivor.communicate(timeout=2 * HEARTBEAT)[0]
    assert survivor.returncode != 0 and "Traceback" not in printed, printed
    assert "Another process of this run has stopped" in printed or "another task died" in printed, printed
    assert main("train", ["out=run", "resume=true", "train.checkpoint_seconds=300"]) == 0
    assert_trees_close(rnnlm_jax.load("run").weights, alone.model.weights, 2e-5)


def test_a_signal_to_one_stops_both_and_both_resume(start_pair, alone):
    pair = start_pair("train.checkpoint_seconds=0")
    wait_for_a_checkpoint(pair)
    pair[1].terminate()
    assert all("Stopped and saved" in printed for printed in finish(pair, 143))
    finish(start_pair("resume=true", "train.checkpoint_seconds=300"))
    assert_trees_close(rnnlm_jax.load("run").weights, alone.model.weights, 2e-5)


@pytest.mark.parametrize(
    ("second", "message"),
    [("seed=2", "The processes differ in seed"), ("vocabulary=absent", "does not exist")],
)
def test_a_mistake_in_one_stops_both(second, message, start_pair):
    assert all(message in printed for printed in finish(start_pair(second=[second]), 2))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("distributed.processes=2", "distributed.coordinator"),
        ("distributed.coordinator=127.0.0.1 distributed.processes=2 distributed.process_id=0", "HOST:PORT"),
        ("distributed.coordinator=127.0.0.1:9 distributed.processes=2 distributed.process_id=2", "0 and 1"),
        ("distributed.cluster=pbs", "auto, slurm or ompi"),
    ],
)
def test_incomplete_settings_are_refused(arguments, message, texts, capsys):
    assert main("train", [*small_arguments(texts), *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cause", "is_gone"),
    [
        ("UNKNOWN: Gloo all-reduce failed: Connection closed by peer [10.0.0.2]:4711", True),
        ("INTERNAL: NCCL operation failed: remote process exited or there was a network error", True),
        ("INTERNAL: NCCL operation failed: unhandled cuda error. Last log: 'out of memory'", False),
        ("DEADLINE_EXCEEDED: Gloo context initialization failed: GetKeyValue() timed out", False),
    ],
)
def test_a_failed_collective_shows_its_cause(cause, is_gone):
    message = hosts.explain_failed_collective(cause)
    assert cause in message and ("has stopped" in message) == is_gone


def test_a_host_waits_for_a_folder_that_it_does_not_see_yet(monkeypatch, tmp_path):
    threading.Timer(0.2, (tmp_path / "run.json").touch).start()
    hosts.require_visible(tmp_path / "run.json")
    assert (tmp_path / "run.json").exists()
    monkeypatch.setattr(hosts, "_STALE_SECONDS", 0.1)
    with pytest.raises(UserError, match="a file system that all share"):
        hosts.require_visible(tmp_path / "absent")


def test_the_memory_check_counts_all_processes_on_a_host(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda: 10e9)
    needs = (jax.devices()[:2], 10**9, 10**9, "Training", "")
    memory.require_memory(*needs, processes=3)
    with pytest.raises(UserError, match=r"12\.0 GB of memory for this host's 4 processes"):
        memory.require_memory(*needs, processes=4)


OPEN_MPI_5 = {"OMPI_COMM_WORLD_SIZE": "16", "OMPI_COMM_WORLD_RANK": "11", "OMPI_COMM_WORLD_LOCAL_RANK": "3"}


@pytest.mark.parametrize(
    ("cluster", "environment", "expected"),
    [
        ("ompi", OPEN_MPI_5, ("deactivate", 16, 11, 3)),
        ("ompi", OPEN_MPI_5 | {"OMPI_MCA_orte_hnp_uri": "1.0;tcp://127.0.0.1:9"}, ("ompi", None, None, None)),
        ("slurm", {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, ("slurm", None, None, None)),
        ("slurm", {"CUDA_VISIBLE_DEVICES": "2"}, ("slurm", None, None, 0)),
        ("ompi", OPEN_MPI_5 | {"JAX_LOCAL_DEVICE_IDS": "0,1"}, ("deactivate", 16, 11, None)),
    ],
)
def test_a_process_finds_its_number_and_its_gpu(cluster, environment, expected):
    arguments = place_in_cluster(DistributedConfig(cluster, "127.0.0.1:9"), environment)
    assert tuple(arguments.values()) == expected


@pytest.mark.parametrize(
    ("environment", "message"), [({}, "mpirun"), (OPEN_MPI_5, "distributed.coordinator=")]
)
def test_open_mpi_mistakes(environment, message):
    with pytest.raises(UserError, match=message):
        place_in_cluster(DistributedConfig("ompi"), environment)


def test_a_missing_accelerator_is_a_message(capsys):
    assert main("experiment", ["require_accelerator=true", "out=run"]) == 2
    assert main("train", ["require_accelerator=true", "out=run"]) == 2
    assert "finds no GPU or TPU" in capsys.readouterr().err and not Path("run").exists()
    command = [Path(sys.executable).with_name("rnnlm-train")]
    ended = subprocess.run(
        command, env=os.environ | {"JAX_PLATFORMS": "rocm"}, capture_output=True, text=True
    )
    assert ended.returncode == 2 and "JAX_PLATFORMS=rocm" in ended.stderr and "Traceback" not in ended.stderr


def test_a_bucket_is_not_taken_for_a_folder(texts, capsys):
    assert main("train", ["out=gs://bucket/run", "resume=true"]) == 2
    assert "gcsfuse" in capsys.readouterr().err
    data = small_config(texts).data
    with pytest.raises(UserError, match="out=s3:/bucket is a URL"):
        rnnlm_jax.train_ngram(data, out=Path("s3://bucket"))
    with pytest.raises(UserError, match=r"arpa=gs://bucket/lm\.arpa is a URL"):
        rnnlm_jax.train_ngram(data, out="out", arpa="gs://bucket/lm.arpa")
    assert list(Path().glob("*:")) == []


@pytest.mark.parametrize(
    ("config", "environment", "listens_on"),
    [
        (DistributedConfig(coordinator="127.0.0.1:7777", process_id=0), {}, "127.0.0.1:7777"),
        (
            DistributedConfig(cluster="slurm"),
            {"SLURM_JOB_ID": "9", "SLURM_STEP_NUM_NODES": "1"},
            "127.0.0.1:",
        ),
        (
            DistributedConfig(cluster="ompi", coordinator="host0:7777"),
            {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"},
            "127.0.0.1:7777",
        ),
    ],
)
def test_the_coordinator_of_one_host_listens_on_loopback(config, environment, listens_on):
    reached_at, bound_to = coordinator_addresses(config, environment)
    assert reached_at == bound_to and bound_to.startswith(listens_on)
