"""Commands in a read-only container, and at a memory limit."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.train import read_keys, without_unused_presets
from tests.helpers import write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


def run(statement, before="", shell=""):
    program = f"import os, sys, time\nfrom rnnlm_jax.cli import app, memory_limits\n{before}\n"
    program += f"sys.exit(app.run_command(lambda _: {statement}, '', None))"
    return subprocess.run(
        ["sh", "-c", f'{shell}\nexec "$0" -c "$1"', sys.executable, program], capture_output=True, text=True
    )


def test_a_read_only_installation_runs_without_a_home(texts, monkeypatch):
    """A file where a folder is needed stops root too, as permissions would not."""
    package = shutil.copytree(Path(rnnlm_jax.__file__).parent, "rnnlm_jax", ignore=lambda *_: ["__pycache__"])
    for folder in {path.parent for path in Path(package).rglob("*.py")}:
        (folder / "__pycache__").touch()
    for name in ("RNNLM_CACHE", "JAX_COMPILATION_CACHE_DIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    Path("tmp").mkdir()
    monkeypatch.setenv("HOME", os.devnull)
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    write_files(hyp="a b c d\n" * 500)
    program = "from rnnlm_jax.cli import metrics; exit(metrics.main(['hyp=hyp', 'refs=hyp', 'out=out']))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("nothing is cached") == 1, done.stderr
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize("statement", ["bytearray(10**10)", "os.abort()"])
def test_running_out_of_address_space_is_a_message(statement):
    done = run(statement, shell="ulimit -c 0; ulimit -v 2000000")
    assert done.returncode == 2 and "ulimit -v 2000000" in done.stderr and "Traceback" not in done.stderr


def test_under_ulimit_a_command_still_gets_its_signals_and_keeps_its_status():
    limit = "ulimit -v 2000000"
    assert run("print('done')", shell=limit).stdout == "done\n"
    assert run(f"os.kill(os.getppid(), {signal.SIGINT:d}) or time.sleep(60)", shell=limit).returncode == 130
    assert run("os.kill(os.getppid(), 9) or time.sleep(20) or print('alive')", shell=limit).stdout == ""


@pytest.mark.parametrize("kills", [3, 4])
def test_a_kill_at_a_cgroups_limit_is_named(kills):
    write_files(events="oom 3\noom_kill 3\n")
    counted = f"time.sleep(0.5) or open('events', 'w').write('oom_kill {kills}')"
    done = run(
        f"{counted} and os.kill(os.getpid(), 9)", before="memory_limits.oom_kill_counter = lambda: 'events'"
    )
    assert ("memory limit" in done.stderr) == (kills == 4)


def test_a_tasks_key_that_the_model_does_not_use_is_dropped():
    arguments = ["task=btec", "model=elman"]
    typed = dict(argument.split("=") for argument in arguments)
    assert without_unused_presets(read_keys(arguments), typed).model.embedding is None
    assert (
        without_unused_presets(read_keys(arguments), typed | {"model.embedding": "32"}).model.embedding == 32
    )
