import json
import math
import re
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from tests.helpers import small_config
from tests.reports.test_report import edit
from tests.stored import STORED


def make_job(folder, state="finished", **settings):
    folder.mkdir(parents=True, exist_ok=True)
    typed = {key.replace("_", ".", 1): str(value) for key, value in settings.items()}
    job = {"version": 1, "settings": typed, "side_by_side": False, "state": state, "error": None}
    (folder / "job.json").write_text(json.dumps(job))
    (folder.parent / "sweep.json").write_text('{"version": 1, "keys": {}}')
    return folder


@pytest.fixture
def add_job(trained):
    """A copy of a run, with other figures. The test perplexity ranks the runs the other way round."""

    def add(name, perplexity, state="finished", **settings):
        def set_result(result):
            result["valid"]["perplexity"], result["test"]["perplexity"] = perplexity, 100 - perplexity

        folder = Path(shutil.copytree(trained.folder, Path("sweep", name)))
        edit(folder / "result.json", set_result)
        edit(folder / "run.json", lambda run: run["config"].update(seed=settings.get("seed", 1)))
        return make_job(folder, state, **settings)

    return add


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr("rnnlm_jax.reports.page.picture", lambda *_: "")


def latex_rows(path):
    lines = Path(path).read_text().splitlines()
    return [[cell.strip() for cell in line[:-2].split(" & ")] for line in lines if line.endswith("\\\\")]


def test_the_best_run_is_the_finished_one_with_the_lowest_validation_perplexity(
    add_job, result_of, caplog, no_pictures
):
    add_job("a", math.nan, model_hidden=1)
    add_job("b", 30, model_hidden=2)
    add_job("c", 20, model_hidden=3)
    add_job("d", 20, model_hidden=0)
    add_job("failed", 5, "failed", model_hidden=4)
    (add_job("stopped", 6, "unfinished", model_hidden=5) / "result.json").unlink()
    (add_job("damaged", 7, model_hidden=6) / "run.json").write_text("{")
    report = rnnlm_jax.report("sweep", "sweep")
    assert report.best == result_of("sweep")["best"] == report.runs[3] and report.best["name"] == "c"
    assert "Best: c. Run 4 has the lowest validation perplexity, 20.000." in report.table
    assert re.search('class="marked"><td[^>]*>4<', report.page.read_text())
    Path("sweep").rename("moved")
    assert rnnlm_jax.load("moved").path == Path("moved/c").absolute()
    assert "3 of the 7 runs" in caplog.text


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("run.json", lambda run: run["texts"].update(valid="other")),
        ("vocabulary.json", lambda vocabulary: vocabulary["words"].__setitem__(-1, "other")),
    ],
)
def test_runs_that_do_not_compare_have_no_best_and_no_mean(file, change, add_job, command, no_pictures):
    add_job("a", 30, seed=1)
    edit(add_job("b", 20, seed=2) / file, change)
    report = rnnlm_jax.report("sweep", "out")
    assert report.best is None and "lowest" not in report.table + report.page.read_text()
    assert latex_rows("out/grid.tex")[1:] == [["30.000"], ["20.000"]]
    assert "do not compare" in Path("out/grid.tex").read_text()
    assert "do not compare. Give one run's folder, such as sweep/a" in command("sample lm=sweep", 2)


def test_a_sweep_without_a_finished_run_is_no_model(command):
    make_job(Path("sweep/a"), "unfinished")
    assert "No run of the sweep sweep has finished" in command("sample lm=sweep", 2)
    assert rnnlm_jax.report("sweep", "out").best is None


def test_what_was_made_from_a_sweep_keeps_its_run(add_job, texts):
    first = add_job("a", 30, seed=1).absolute()
    rnnlm_jax.mix(["sweep", first], out="mixture", weights=[0.5, 0.5])
    config = small_config(texts, max_steps=1)
    config.init = "sweep"
    rnnlm_jax.train(config, "adapted")
    assert json.loads(Path("adapted/run.json").read_text())["config"]["init"] == str(first)
    add_job("b", 20, seed=2)
    assert rnnlm_jax.load("sweep").path.name == "b"
    assert rnnlm_jax.load("mixture").components[0].model.path == first


def test_the_grid_averages_seeds_and_nothing_else(add_job, result_of, no_pictures):
    jobs = [
        ("[a_b]", 100, 5, {1: 10, 2: 12, 3: 17}),
        ("[a_b]", 100, 20, {1: 20, 2: 22}),
        ("[a_b]", 50, 20, {1: 30}),
        ("<b>&", 50, 5, {1: 40, 2: 41, 3: 42}),
    ]
    for number, (text, hidden, classes, by_seed) in enumerate(jobs):
        keys = {"model_hidden": hidden, "model_classes": classes, "data_train": text}
        for seed, perplexity in by_seed.items():
            add_job(f"{number}-{seed}", perplexity, seed=seed, **keys)
    add_job("failed", 1, "failed", seed=4, **keys)
    add_job("repeat", 42, seed=3, **keys)
    page = rnnlm_jax.report("sweep", "out").page.read_text()
    assert latex_rows("out/grid.tex") == [
        ["data.train", "model.hidden", "classes=5", "classes=20"],
        [r"\ensuremath{<}b\ensuremath{>}\&", "50", r"41.000 $\pm$ 1.000", ""],
        [r"{[}a\_b]", "50", "", "30.000 (n=1)"],
        [r"{[}a\_b]", "100", r"13.000 $\pm$ 3.606", r"21.000 $\pm$ 1.414 (n=2)"],
    ]
    assert latex_rows("out/grid_test.tex")[3][2] == r"87.000 $\pm$ 3.606"
    assert "13.000 ± 3.606" in page and "<b>" not in page
    (cell,) = (cell for cell in result_of("out")["grid"] if "0-1" in cell["runs"])
    assert (cell["valid_mean"], cell["valid_standard_deviation"]) == pytest.approx((13, 13**0.5))


def test_a_key_that_only_later_jobs_have_is_not_averaged_over(add_job, no_pictures):
    add_job("a", 30, seed=1)
    add_job("b", 20, seed=2, train_bptt=3)
    rnnlm_jax.report("sweep", "out")
    assert latex_rows("out/grid.tex")[1:] == [["3", "20.000"], ["null", "30.000"]]


def test_a_sweep_of_ngrams(texts):
    def add(name, order, data):
        settings = rnnlm_jax.NgramConfig(order, "witten_bell")
        result = rnnlm_jax.train_ngram(data, settings, f"sweep/{name}", overwrite=True)
        make_job(result.folder, ngram_order=order)
        return result.valid

    data = small_config(texts).data
    perplexities = [add(order, order, data).perplexity for order in (1, 2, 5)]
    make_job(Path("sweep/failed"), "failed", ngram_order=99)
    report = rnnlm_jax.report("sweep", "sweep")
    assert [run["valid_perplexity"] for run in report.runs] == [*perplexities, None]
    assert report.best["valid_perplexity"] == min(perplexities) == perplexities[1]
    assert rnnlm_jax.load("sweep").path.name == "2" and report.page.read_text().count("<img") == 1
    # The job is starting again under other settings, and its result is still the old one.
    make_job(Path("sweep/2"), "unfinished", ngram_order=2)
    assert rnnlm_jax.load("sweep").path.name != "2"
    for valid, message in ((data.test, "do not compare"), (None, "Not all runs have a validation text")):
        add("other", 3, rnnlm_jax.DataConfig(data.train, valid))
        with pytest.raises(rnnlm_jax.UserError, match=message):
            rnnlm_jax.load("sweep")


def test_a_sweep_of_experiments(command):
    def add(name, dev_bleu):
        folder = Path(shutil.copytree(STORED / "experiment_v1", f"sweep/{name}"))
        edit(
            folder / "result.json",
            lambda result: result["best"].update(dev_bleu=dev_bleu, test_bleu=90 - dev_bleu),
        )
        return make_job(folder, size=dev_bleu)

    folders = [add("a", 40), add("b", 50), add("c", 45)]
    report = rnnlm_jax.report("sweep", "sweep")
    assert (report.best["name"], report.best["test_bleu"]) == ("b", 40)
    assert "Run 3 has the highest dev BLEU, 50.00" in report.table and "perplexity" not in report.table
    assert latex_rows("sweep/grid.tex") == [
        ["size", "dev BLEU"],
        ["40", "40.00"],
        ["45", "45.00"],
        ["50", "50.00"],
    ]
    assert "sweep of experiments, not of models. Its best is sweep/b" in command("sample lm=sweep", 2)
    edit(folders[0] / "experiment.json", lambda stored: stored["config"]["metrics"].update(lowercase=True))
    assert rnnlm_jax.report("sweep", "sweep").best is None
