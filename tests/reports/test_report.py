import base64
import csv
import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.store.kinds import JOB
from tests.stored import STORED


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture
def add_run(trained):
    def add(name, hidden, perplexity=20.0, speed=1000.0, **data):
        def set_result(result):
            result["valid"]["perplexity"], result["words_per_second"] = perplexity, speed

        def set_config(description):
            description["config"]["model"]["hidden"] = hidden
            description["config"]["data"].update(data)

        folder = Path(shutil.copytree(trained.folder, Path("runs", name)))
        edit(folder / "result.json", set_result)
        edit(folder / "run.json", set_config)
        return folder

    return add


def csv_rows(folder):
    return list(csv.DictReader(Path(folder, "runs.csv").read_text(encoding="utf-8-sig").splitlines()))


def picture_texts(page):
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    return ["".join(ElementTree.fromstring(base64.b64decode(picture)).itertext()) for picture in pictures]


def test_values_that_a_search_drew_are_rounded_in_pictures_and_exact_in_tables(add_run):
    rates = [5.718740867244332e-05, 0.07337794540855652]
    for number, rate in enumerate(rates):
        description = add_run(str(number), 12) / "run.json"
        edit(description, lambda content, rate=rate: content["config"]["train"].update(dropout=rate))
    page = rnnlm_jax.report("runs", "out").page.read_text()
    pictures = "".join(picture_texts(page))
    assert "train.dropout=0.0733779" in pictures and "0.07337794" not in pictures
    assert "mathdefault" not in pictures
    assert [float(row["train.dropout"]) for row in csv_rows("out")] == rates


def test_every_form_of_the_table_has_the_runs_figures(add_run, result_of, capsys):
    expected = [(9, 31.25, 5000.0), (50, 20.5, 3000.0), (100, 22.125, 1500.0)]
    for name, figures in zip(["c", "deep/b", "a"], expected, strict=True):
        add_run(name, *figures)
    assert main("report", ["runs=runs", "out=out"]) == 0
    runs = result_of("out")["runs"]
    assert [
        (r["settings"]["model.hidden"], r["valid_perplexity"], r["words_per_second"]) for r in runs
    ] == expected
    keys = ("model.hidden", "valid_perplexity", "words_per_second")
    assert [tuple(float(row[key]) for key in keys) for row in csv_rows("out")] == expected
    assert re.search(r"2 +deep/b +50 +20\.500 .* 3,000", capsys.readouterr().out)

    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "Run 2 has the lowest validation perplexity, 20.500" in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    by_size, trade_off, curves = picture_texts(page)
    assert "model.hidden" in by_size and "words/s" in trade_off and "epoch" in curves


def test_unfinished_failed_and_damaged_runs_are_listed(add_run):
    add_run("whole", 1)
    (add_run("stopped", 2) / "result.json").unlink()
    (add_run("damaged", 3) / "result.json").write_text("{")
    job = {"version": 1, "settings": {}, "side_by_side": False, "state": "failed", "error": "No memory."}
    (add_run("failed", 4) / JOB.file).write_text(json.dumps(job))
    runs = rnnlm_jax.report("runs", "out").runs
    assert [run["status"] for run in runs] == ["finished", "unfinished", "unreadable", "failed"]
    assert [run["valid_perplexity"] for run in runs] == [20.0, None, None, None]
    assert len(runs[1]["epochs"]) == 3 and "result.json" in runs[2]["error"]


def test_perplexities_of_different_texts_get_a_caution(add_run):
    add_run("a", 1)
    other = add_run("b", 2)
    assert "do not compare" not in rnnlm_jax.report("runs", "out").table
    edit(other / "run.json", lambda description: description["texts"].update(valid="other"))
    assert "do not compare" in rnnlm_jax.report("runs", "out").table


def test_what_users_named_stays_text(add_run):
    names = ["=1+1", "<img src=x>", "$\\frac{$ 語"]
    for name in names:
        add_run(name, 5, train=name)
    page = rnnlm_jax.report("runs", "out").page.read_text(encoding="utf-8")
    assert "<img src=x>" not in page and "&lt;img src=x&gt;" in page
    assert all(name in picture_texts(page)[0] for name in names)
    assert {row["name"] for row in csv_rows("out")} == {"'=1+1", *names[1:]}


def test_a_run_of_format_1_is_reported(result_of):
    stored = STORED / "v1"
    (run,) = rnnlm_jax.report(stored, "out").runs
    assert run["valid_perplexity"] == result_of(stored)["valid"]["perplexity"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "runs=FOLDER is missing"),
        ("runs=absent", "is not a folder"),
        ("runs=run/checkpoints", "holds no runs"),
        ("runs=run out=run", "holds a training run"),
    ],
)
def test_report_mistakes(arguments, message, run_copy, capsys):
    assert main("report", arguments.split()) == 2
    assert message in capsys.readouterr().err
