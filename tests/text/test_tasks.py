import hashlib
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from rnnlm_jax import DataConfig, UserError
from rnnlm_jax.text.tasks import CORPORA, locate_texts
from tests.helpers import read_keys


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a loopback server that stands in for the PTB's address."""
    folder = tmp_path / "served"
    folder.mkdir()
    corpus = CORPORA["ptb"]
    for name in corpus.files:
        (folder / name).write_text(name)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    checksums = tuple(hashlib.sha256(name.encode()).hexdigest() for name in corpus.files)
    url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setitem(CORPORA, "ptb", replace(corpus, url=url, checksums=checksums))
    monkeypatch.delenv("RNNLM_DATA", raising=False)
    monkeypatch.setenv("RNNLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_download_happens_once_and_mends_a_changed_file(served):
    paths = [Path(path) for path in locate_texts(DataConfig(corpus="ptb"))]
    assert [path.read_text() for path in paths] == list(CORPORA["ptb"].files)
    (served / "ptb.train.txt").unlink()
    paths[1].write_text("changed")
    locate_texts(DataConfig(corpus="ptb"))
    assert paths[1].read_text() == "ptb.valid.txt"


def test_a_wrong_checksum_keeps_nothing(served):
    (served / "ptb.train.txt").write_text("something else")
    with pytest.raises(UserError, match="checksum"):
        locate_texts(DataConfig(corpus="ptb"))
    assert not list(Path("cache/downloads/ptb").iterdir())


def test_a_failed_download_says_where_to_put_the_files(served):
    (served / "ptb.test.txt").unlink()
    with pytest.raises(UserError, match=r"404.*RNNLM_DATA/ptb"):
        locate_texts(DataConfig(corpus="ptb"))


def test_other_tasks_name_their_files(monkeypatch):
    monkeypatch.delenv("RNNLM_DATA", raising=False)
    with pytest.raises(UserError, match=r"train.en.xz, valid.en, test.en .*RNNLM_DATA/europarl-en"):
        locate_texts(DataConfig(corpus="europarl"))


@pytest.mark.parametrize("name", sorted(set(CORPORA) - {"demo", "xerox", "btec"}))
def test_real_files_are_found_and_match_their_checksums(name, real_data):
    paths = [Path(path) for path in locate_texts(DataConfig(corpus=name))]
    assert all(path.parent.parent == real_data for path in paths)
    if CORPORA[name].url:
        paths += [path.with_suffix(f".{CORPORA[name].source}") for path in paths if CORPORA[name].source]
        found = tuple(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
        assert found == CORPORA[name].checksums


def test_the_demo_is_parallel_labelled_and_the_same_every_time():
    english = Path(locate_texts(DataConfig(corpus="demo"))[0])
    text = english.read_bytes()
    assert "synthetic" in english.name and b"{" not in text
    pairs = zip(english.with_suffix(".es").read_bytes().splitlines(), text.splitlines(), strict=True)
    assert all((b"martes" in spanish) == (b"Tuesday" in line) for spanish, line in pairs)
    assert Path(locate_texts(DataConfig(corpus="demo"))[0]).read_bytes() == text


@pytest.mark.parametrize(
    ("task", "hidden", "classes", "state"),
    [
        ("tourist", 50, 200, "reset"),
        ("ptb", 200, 100, "carry"),
        ("xerox", 400, 200, "reset"),
        ("pydocs", 400, 200, "reset"),
        ("europarl", 400, 400, "reset"),
        ("europarl_small", 200, 200, "reset"),
    ],
)
def test_task_configs(task, hidden, classes, state):
    keys = read_keys([f"task={task}"])
    assert (keys.data.corpus, keys.model.hidden, keys.model.classes, keys.model.state) == (
        task,
        hidden,
        classes,
        state,
    )


def test_own_text_gets_the_general_defaults_and_none_of_a_tasks_files():
    keys = read_keys(["data.train=mine"])
    assert (keys.model.hidden, keys.model.classes) == (200, None)
    assert locate_texts(read_keys(["task=europarl", "data.train=mine"]).data) == ("mine", None, None)
