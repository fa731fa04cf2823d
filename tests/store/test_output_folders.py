"""No command replaces an input or another's work, and one that fails leaves nothing."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rnnlm_jax import UserError
from rnnlm_jax.core.files import scratch_path, write_text
from rnnlm_jax.store.output import OutputFolder
from tests.helpers import bigram_arpa, snapshot, write_files
from tests.stored import STORED

LIST = "0 ||| b a ||| -1 -2 ||| -1\n0 ||| a b ||| -2 -1 ||| -2\n"
COMMANDS = {
    "eval": "eval lm=lm.arpa text=text",
    "rescore": "rescore nbest=list lm=lm.arpa",
    "tune": "tune nbest=list lm=lm.arpa refs=text restarts=0",
    "metrics": "metrics hyp=text refs=text",
    "sample": "sample lm=lm.arpa",
    "ngram": "ngram data.train=text ngram.order=2",
    "mix": "mix lms=[lm.arpa,lm.arpa] text=text",
    "export": f"export lm={STORED / 'v1'}",
    "report": f"report runs={STORED / 'v1'}",
    "translate": f"translate system={STORED / 'experiment_v1'} text=text",
}


@pytest.fixture(autouse=True)
def inputs(in_own_folder):
    write_files(lm_arpa=bigram_arpa("a", "b"), text="a b\n", list=LIST, bad=b"a\n\xff\n")


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_results_and_nothing_else(name, command, result_of):
    command(f"{COMMANDS[name]} out=own")
    files = {path.relative_to("own") for path in Path("own").rglob("*") if path.is_file()}
    assert not any(file.name.startswith(".") for file in files)
    # As an earlier release wrote it.
    write_text(
        Path("own/result.json"),
        json.dumps(
            {
                key: value
                for key, value in result_of("own").items()
                if key not in ("command", "files", "checksums")
            }
        ),
    )
    command(f"{COMMANDS[name]} out=own")
    before = snapshot()
    assert "would be lost" in command(f"{COMMANDS['eval' if name == 'metrics' else 'metrics']} out=own", 2)
    assert snapshot() == before
    for number, file in enumerate(files):
        write_text(Path(f"mine{number}", file), '{"mine": 1}')
        before = snapshot()
        assert f"{file}, which would be replaced" in command(f"{COMMANDS[name]} out=mine{number}", 2)
        assert snapshot() == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (COMMANDS["eval"], "eval lm=lm.arpa text=d/sentences.txt"),
        (COMMANDS["rescore"], "rescore nbest=d"),
        (COMMANDS["rescore"], "rescore nbest=list refs=link"),
        (COMMANDS["tune"], f"{COMMANDS['tune']} weights=d"),
        (COMMANDS["ngram"], f"{COMMANDS['ngram']} vocabulary=d"),
        (COMMANDS["export"], "export lm=d/model.rnnlm binary=true"),
        (COMMANDS["ngram"], f"{COMMANDS['ngram']} vocabulary=lm.arpa arpa=lm.arpa"),
        (f"{COMMANDS['ngram']} arpa=new.arpa", "ngram data.train=new.arpa arpa=new.arpa"),
    ],
    ids=lambda line: line.split()[0],
)
def test_an_input_is_never_replaced(first, second, command):
    command(f"{first} out=d")
    Path("link").symlink_to("d/best.txt")
    before = snapshot()
    assert "is an input" in command(f"{second} out=d", 2)
    assert snapshot() == before


@pytest.mark.parametrize("arpa", ["list", "d/ngram.json", "d", ".", os.devnull])
def test_an_arpa_file_replaces_only_another(arpa, command):
    before = snapshot()
    command(f"{COMMANDS['ngram']} arpa={arpa} out=d", 2)
    assert snapshot() == before
    command(f"{COMMANDS['ngram']} arpa=lm.arpa out=d overwrite=true")
    assert Path("lm.arpa").read_text() != bigram_arpa("a", "b")


@pytest.mark.parametrize("out", ["", "out=new/deep", "out=earlier"])
@pytest.mark.parametrize(
    "line",
    [
        "eval lm=lm.arpa text=bad",
        "metrics hyp=text refs=absent",
        "rescore nbest=list refs=bad",
        "rescore nbest=text",
        "tune nbest=list refs=text features=absent",
        "ngram data.train=bad arpa=other/lm.arpa",
    ],
)
def test_a_refused_command_leaves_everything_as_it_was(line, out, command):
    if out == "out=earlier":
        command(f"{COMMANDS[line.split()[0]]} {out}")
    before = snapshot()
    command(f"{line} {out}", 2)
    assert snapshot() == before


def test_files_of_the_earlier_result_go_and_the_users_stay(command):
    command(f"{COMMANDS['eval']} per_word=true out=d")
    command(f"{COMMANDS['eval']} out=d")
    assert not Path("d/words.jsonl").exists()
    Path("d/words.jsonl").write_text("mine")
    command(f"{COMMANDS['eval']} out=d")
    assert Path("d/words.jsonl").read_text() == "mine"

    write_files(graph="1\n0 1 -1 a\n")
    command("rescore graphs=graph write_graphs=true out=g")
    Path("g/graphs/mine.wg").write_text("mine")
    for keys in ("write_graphs=true", "", "write_graphs=true"):
        command(f"rescore graphs=graph {keys} out=g")
        assert sorted(path.name for path in Path("g/graphs").iterdir()) == ["000000.wg", "mine.wg"]


@pytest.mark.parametrize("named", ["../text", "/", "*", "**/*", "up/text", ""])
def test_a_result_from_elsewhere_cannot_have_other_files_removed(named, command):
    write_text(Path("d/result.json"), json.dumps({"version": 1, "command": "eval", "files": [named]}))
    write_text(Path("d/notes"), "mine")
    Path("d/up").symlink_to("..")
    command(f"{COMMANDS['eval']} out=d")
    assert Path("d/notes").exists() and Path("list").exists() and Path("text").exists()


def test_what_a_killed_command_left_goes_at_the_next_run(command):
    killed = (
        "import os; from rnnlm_jax.store.output import OutputFolder as F; f = F('d', 'ngram').__enter__()\n"
    )
    subprocess.run([sys.executable, "-c", killed + "f.staged('ngram.json').write_text('{'); os._exit(1)"])
    for name in ("d/ngram.json", "new.arpa"):
        scratch_path(Path(name)).write_text("half")
    command(f"{COMMANDS['ngram']} arpa=new.arpa out=d")
    assert not list(Path().rglob(".*"))


def test_a_commit_that_was_killed_is_completed(monkeypatch, result_of):
    def commit(text):
        with OutputFolder("d", "eval", ["one", "two"]) as folder:
            for name in ("one", "two"):
                write_text(folder.staged(name), text)
            folder.commit({"text": text})

    def move_once(*paths):
        os.rename(*paths)  # noqa: PTH104
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "move", move_once)
        commit("first")
    with OutputFolder("d", "eval", ["one", "two"]):
        assert Path("d/one").read_text() == Path("d/two").read_text() == result_of("d")["text"] == "first"


def test_one_process_writes_at_a_time():
    with (
        OutputFolder("d", "eval"),
        pytest.raises(UserError, match="Another process"),
        OutputFolder("d", "eval"),
    ):
        pass


def test_a_newer_releases_folder_is_not_replaced(command):
    write_text(Path("d/ngram.json"), '{"format": "rnnlm-jax n-gram model", "version": 99}')
    assert "Upgrade" in command(f"{COMMANDS['ngram']} out=d", 2)


@pytest.mark.parametrize(
    ("line", "file"),
    [("eval lm=lm.arpa text=long", "d/sentences.txt'"), ("ngram data.train=wide", "d/work/")],
)
def test_a_failed_write_names_its_file(line, file, command):
    """A limit on a file's size fails a write as a full disk does."""
    resource = pytest.importorskip("resource")
    write_files(long="a b\n" * 20_000, wide="".join(f"a {n} {n}\n" for n in range(5000)))
    command(f"{line} out=warm")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        printed = command(f"{line} out=d", 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file in printed and "rnnlm-jax-tmp" not in printed and not Path("d").exists()
