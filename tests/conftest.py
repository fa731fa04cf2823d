import gc
import json
import os
import shlex
import shutil
import signal
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Most tests spend their time compiling tiny programs. Those on real corpora optimise as usual.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# XLA aborts on a flag that it does not know, so this one goes only to the release that it was tried on.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

# Numba's programs take long to compile, so all workers and their subprocesses share them.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/numba"))

import jax
import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from tests.helpers import small_config, zipf_text

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
gc.set_threshold(100_000)
# A shell ignores SIGINT in a background job, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test touches the user's cache, and all share compiled programs."""
    # Each of xdist's workers has a folder within that of the whole run.
    base = tmp_path_factory.getbasetemp()
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["RNNLM_CACHE"] = str(cache)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache / "compiled")
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session", autouse=True)
def without_waiting():
    """No test cuts the power or looks at a picture's margins. Commands in subprocesses do the usual."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        patch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    if not os.environ.get("RNNLM_DATA"):
        pytest.skip("needs the real corpora: set RNNLM_DATA")
    jax.config.update("jax_disable_most_optimizations", False)
    yield Path(os.environ["RNNLM_DATA"])
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    for seed, (name, sentences) in enumerate([("train", 600), ("valid", 60), ("test", 70)]):
        (folder / name).write_text(zipf_text(sentences, seed))
    return folder


@pytest.fixture(scope="session")
def trained(texts, tmp_path_factory, private_cache):
    """A small, uninterrupted training run. Tests that change its folder take `run_copy`."""
    return rnnlm_jax.train(small_config(texts), tmp_path_factory.mktemp("trained"))


@pytest.fixture
def run_copy(trained, tmp_path):
    return Path(shutil.copytree(trained.folder, tmp_path / "run"))


@pytest.fixture
def result_of():
    return lambda folder: json.loads((Path(folder) / "result.json").read_text())


@pytest.fixture
def command(capsys):
    """Runs `rnnlm-NAME keys`, checks its exit status, and returns all that it printed."""

    def run(line, status=0):
        name, *arguments = shlex.split(line)
        exit_status = main(name, arguments)
        printed = "".join(capsys.readouterr())
        assert exit_status == status, printed
        return printed

    return run
