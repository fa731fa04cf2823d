"""Two processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax import OptimizerConfig
from rnnlm_jax.cli.train import main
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

    def start(*arguments, slurm=False, second=(), prelude=""):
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
                    "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
                }
            program = f"import sys\n{prelude}\nfrom rnnlm_jax.cli.train import main\nsys.exit(main())"
            command = [sys.executable, "-c", program, *small_arguments(texts), *SGD, *arguments, *joining]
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
    while not any(path.name.isdecimal() for path in Path("run/checkpoints").glob("*")):
        assert pair[0].poll() is None, pair[0].communicate()
        time.sleep(0.02)


def test_two_processes_give_the_same_weights_and_one_writes(start_pair, alone, result_of):
    # Tables cross in several pieces, as large ones do.
    prelude = "import rnnlm_jax.neural.placement as placement; placement._PIECE_BYTES = 1000"
    leader, other = finish(start_pair("devices=4", "samples=2", slurm=True, prelude=prelude))
    assert_trees_close(rnnlm_jax.load("run").weights, alone.model.weights, 2e-5)
    result = result_of("run")
    assert (result["devices"], result["processes"]) == (4, 2)
    assert result["test"]["perplexity"] == pytest.approx(alone.test.perplexity, rel=1e-5)
    assert "Sampled sentences" in leader and "epoch" in leader
    assert [line for line in other.splitlines() if "gloo" not in line.lower() and "peer" not in line] == []
    logged = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert [record["epoch"] for record in logged if record["event"] == "validation"] == [1, 2]


@pytest.mark.parametrize(("victim", "number"), [(0, signal.SIGKILL), (1, signal.SIGSTOP)], ids=str)
def test_when_one_dies_the_other_exits_and_the_run_resumes(victim, number, start_pair, alone):
    pair = start_pair("train.checkpoint_seconds=0", f"distributed.heartbeat_seconds={HEARTBEAT}")
    wait_for_a_checkpoint(pair)
    pair[victim].send_signal(number)
    survivor = pair[1 - victim]
    printed = survivor.communicate(timeout=2 * HEARTBEAT)[0]
    assert survivor.returncode != 0 and "Traceback" not in printed, printed
    assert "Another process of this run has stopped" in printed or "another task died" in printed, printed
    assert main(["out=run", "resume=true", "train.checkpoint_seconds=300"]) == 0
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
    [("seed=2", "The processes differ in seed"), ("data.test=absent", "does not exist")],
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
    assert main([*small_arguments(texts), *arguments.split()]) == 2
    assert message in capsys.readouterr().err
