import shutil

import pytest
from filelock import FileLock

from rnnlm_jax.cli.main import main
from tests.experiment.helpers import SMALL, TEXTS, write_texts


@pytest.fixture(scope="session")
def finished(tmp_path_factory, worker_id):
    """Made once for all of pytest's workers. Tests that change it take `copy`."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "experiment"
    with FileLock(folder.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        if not (folder / "run/result.json").exists():
            folder.mkdir(exist_ok=True)
            write_texts(folder)
            patch.chdir(folder)
            further = ["orders=[2,3]", "more_bptt=[2]", "more_smoothings=[witten_bell]", "write_tables=true"]
            keys = [*TEXTS, *SMALL, *further, "tune.max_rounds=2", "decoder.beam=10", "out=run"]
            assert main("experiment", keys) == 0
    return folder


@pytest.fixture
def copy(finished):
    shutil.copytree(finished, ".", dirs_exist_ok=True)
