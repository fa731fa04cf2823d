"""Kills a job at random file operations, where folders cannot be renamed, and checks what is left each time.

It runs as a program of its own, which forks for each trial and so must not start JAX itself.
"""

import errno
import os
import random
import shutil
import signal
import sys
from pathlib import Path

import numpy as np

import rnnlm_jax
from rnnlm_jax.experiment.stages import Stages
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.store.manifests import verify

CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "shutil.copyfile"}


def ngram(version):
    text = ["a b c", "c b a b"] * version
    rnnlm_jax.train_ngram(
        rnnlm_jax.DataConfig(text), rnnlm_jax.NgramConfig(version + 1, "witten_bell"), "out", overwrite=True
    )


def ngram_version():
    return len(rnnlm_jax.load("out").trie.sizes) - 1


def checkpoint(version):
    Checkpoints(Path("out")).save({"weights": {"a": np.full(3, version)}}, {"version": version}, is_best=True)


def checkpoint_version():
    saved = Checkpoints(Path("out"))
    (value,) = set(saved.restore(saved.best(), "weights", {"a": np.zeros(3)})["a"].tolist())
    assert saved.progress(saved.latest()) == {"version": value}
    return value


def stages(version):
    def build(out):
        for name in ("one.npy", "two.txt"):
            (out / name).write_text(str(version))
        return {"version": version}

    made = Stages(Path("out"), keeps_old=Path("out").exists())
    made.run("only", [version], build)
    made.adopt()


def stages_version():
    for version in (1, 2):
        try:
            shutil.copytree("out", f"copy{version}")
            folder, manifest = Stages(Path(f"copy{version}")).run("only", [version], lambda _: 1 / 0)
        except ZeroDivisionError:
            continue
        verify(folder, manifest)
        assert (folder / "two.txt").read_text() == str(version)
        return version


def in_a_fork(job, version, killed_at=None):
    """The job's exit status, which is its number of file operations if it was not killed."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    operations = []

    def watch(event, details):
        if event == "os.rename" and Path(details[0]).is_dir():
            raise OSError(errno.ENOTSUP, "This file system cannot rename folders")
        if event in CHANGES or (event == "open" and details[2] & os.O_CREAT):
            operations.append(event)
            if len(operations) == killed_at:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)
    try:
        found = job(version) if version else job()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(0)
    os._exit(found or len(operations))


def main(name, trials):
    job, version = globals()[name], globals()[f"{name}_version"]
    Path("first").mkdir()
    os.chdir("first")
    assert in_a_fork(job, 1)
    shutil.copytree(".", "../whole")
    os.chdir("../whole")
    in_a_fork(job, 2)
    shutil.copytree("../first", "../again")
    os.chdir("../again")
    operations = in_a_fork(job, 2)
    found = []
    for moment in random.Random(0).sample(range(1, operations + 1), min(trials, operations)):
        os.chdir(shutil.copytree("../first", f"../{moment}"))
        assert in_a_fork(job, 2, moment) == -signal.SIGKILL
        found.append(in_a_fork(version, None))
        assert found[-1] in (1, 2), moment
        assert in_a_fork(job, 2) and not list(Path("out").glob(".rnnlm-jax*")), moment
    assert set(found) == {1, 2}
    print(len(found))


if __name__ == "__main__":
    os.fsync = lambda _: None
    # So that the forks need not import or compile.
    rnnlm_jax.train_ngram(rnnlm_jax.DataConfig(["a b"]), rnnlm_jax.NgramConfig(2, "witten_bell"), "warm")
    main(sys.argv[1], int(sys.argv[2]))
