"""Commands in a read-only container, at a memory limit, and with a full cache."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.core.cache import trim_cache
from rnnlm_jax.core.files import write_text
from tests.helpers import write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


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
    program = "from rnnlm_jax.cli.main import main; exit(main('metrics', ['hyp=hyp', 'refs=hyp', 'out=out']))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and done.stderr.count("nothing is cached") == 1, done.stderr
    assert not list(Path("tmp").iterdir())


def test_running_out_of_memory_is_a_message(command, monkeypatch):
    monkeypatch.setattr("rnnlm_jax.cli.commands.report.report", lambda *_: bytearray(10**15))
    assert "Out of memory" in command("report runs=.", 2)


def test_the_cache_loses_its_least_recently_used_entries_and_nothing_else(monkeypatch):
    monkeypatch.setenv("RNNLM_CACHE", "cache")
    monkeypatch.setenv("RNNLM_CACHE_GB", "0.0000025")
    hours_ago = {"corpora/a/ids": 9, "compiled/b": 5, "corpora/c/ids": 7, "kernels/d/code": 0, "mine/e": 99}
    for name, hours in hours_ago.items():
        write_text(path := Path("cache", name), "x" * 1000)
        for one in (path, path.parent):
            os.utime(one, (time.time() - 3600 * hours,) * 2)

    def left():
        return [name for name in hours_ago if Path("cache", name).exists()]

    trim_cache()
    assert left() == ["compiled/b", "kernels/d/code", "mine/e"]
    monkeypatch.setenv("RNNLM_CACHE_GB", "0")
    trim_cache()
    assert len(left()) == 3
    trim_cache(has_grown=True)
    assert left() == ["kernels/d/code", "mine/e"]
