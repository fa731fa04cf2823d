import html
import json
import shlex
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.experiment.given_network import open_network
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.weights import read_weights
from tests.experiment.helpers import SMALL, TEXTS, config_of, lines_of, remade
from tests.helpers import last_wins, snapshot
from tests.stored import STORED


def test_other_tools_files_take_the_place_of_stages(copy, result_of):
    """Ours stand in for theirs, so the results must stay."""
    before, again = (
        result_of("run")["rows"][:3],
        [
            "out=run",
            "resume=true",
            "overwrite=true",
            "orders=[2]",
            "more_smoothings=[]",
            "write_tables=false",
        ],
    )
    links = lines_of("run/stages/alignment/alignment.txt")
    Path("links").write_text("\n".join([*links[:3], "", "", "0-0", *links[3:]]))
    assert main("experiment", [*again, "align.file=links"]) == 0
    assert "alignment" in remade(result_of("run")) and "network-2" not in remade(result_of("run"))
    assert result_of("run")["rows"] == before

    tables = [
        f"phrases.{key}=run/stages/moses/{name}-table.gz"
        for key, name in (("table", "phrase"), ("reordering_table", "reordering"))
    ]
    assert main("experiment", [*again, "align.file=null", *tables]) == 0
    assert result_of("run")["rows"][0]["test_bleu"] == pytest.approx(before[0]["test_bleu"], abs=3)


def test_a_users_decoder_takes_the_place_of_the_first_pass(copy, result_of, capsys):
    stages, weights = Path("run/stages"), read_weights("run/stages/translator-2", "utf-8")
    lists = load_lists(stages / "lists-2-dev/lists.npz")
    Path("list").write_text("".join(lists.ranked_lines(weights)))
    shutil.copytree(stages / "lists-2-test/graphs", "graphs")
    for source in Path().glob("*.x"):
        source.unlink()
    keys = [*TEXTS[:3], TEXTS[-1], *SMALL, "orders=[2]", "nbest.dev=list", "out=given"]
    for more, message in (
        ("graphs.test=run/stages/lists-2-dev/graphs", "has 43 sentences, and test.<i> has 53"),
        ("lm_feature=LM9", "Which feature"),
    ):
        assert main("experiment", last_wins(*keys, "graphs.test=graphs", more)) == 2
        assert message in capsys.readouterr().err.replace(f"{Path.cwd()}/", "")
    assert main("experiment", [*keys, "graphs.test=graphs"]) == 0
    found = read_weights("given/stages/lists-dev", "utf-8").features
    for name in ("LM0", "Distortion0"):
        assert found[name] == pytest.approx(weights.features[name], abs=1e-3)
    # Some of these columns are equal or constant in the lists, so only their weighted sum can be recovered.
    name = "LexicalReordering0"
    columns = lists.matrix([name])
    assert columns @ found[name] == pytest.approx(columns @ weights.features[name], abs=1e-3)
    assert all(row["test_bleu"] > 30 for row in result_of("given")["rows"])
    assert main("translate", ["system=given", "text=list"]) == 2
    assert "has no translator" in capsys.readouterr().err


def test_a_trained_network_takes_the_place_of_training(copy, command, result_of):
    """It is one of the experiment's own, so the results must stay."""
    shutil.copytree("run/stages/network-2", "sweep, <b>/job")
    Path("sweep, <b>/sweep.json").write_text("{}")
    before = result_of("run")["rows"][:3]
    fewer = "overwrite=true orders=[2] more_bptt=[] more_smoothings=[]"
    command(f"experiment out=run resume=true {fewer} 'network=sweep, <b>'")
    result = result_of("run")
    for old, new in zip(before, result["rows"], strict=True):
        for key in ("perplexity", "test_perplexity", "dev_bleu", "test_bleu"):
            assert new[key] == pytest.approx(old[key], rel=1e-5)
    (network,) = result["networks"]
    assert [network[key] for key in ("name", "hidden", "classes", "bptt")] == ["network-given", 12, 5, 2]
    assert result["cautions"] == [] and result["rows"][1]["bptt"] is None
    page = Path("run/report.html").read_text()
    assert "<b>" not in page and html.escape(result["command_line"]) in page
    assert f"network={Path.cwd()}/sweep, <b>/job" in shlex.split(result["command_line"])

    Path("sweep, <b>/job").rename("moved")
    command("experiment out=run resume=true network=moved")
    assert remade(result_of("run")) == []

    # Other weights under the same name, in rnnlm's format, with fewer words than the n-grams have.
    shutil.rmtree("moved")
    command("train data.train=train.<i> data.max_vocabulary=20 model.hidden=7 train.max_steps=5 out=small")
    command("export lm=small file=moved")
    assert "differs in its inputs" in command("experiment out=run resume=true", 2)
    assert "do not compare" in command("experiment out=run resume=true overwrite=true")
    result = result_of("run")
    assert "system-rnn-2" in remade(result) and "system-ngram-2" not in remade(result)
    assert result["networks"][0]["hidden"] == 7
    alone = rnnlm_jax.evaluate(rnnlm_jax.load("moved"), "dev.<i>")
    assert result["rows"][1]["perplexity"] == pytest.approx(alone.perplexity, rel=1e-5)
    Path("moved").unlink()
    Path("run").rename("elsewhere")
    command("translate system=elsewhere text=test.x out=out")
    assert lines_of("out/best.txt") == lines_of(Path("elsewhere", result["best"]["translations"]))
    assert rnnlm_jax.load(Path("elsewhere", result["rows"][2]["model"])).components


def test_a_network_that_does_not_suit_is_refused(copy, command):
    def network(name, section, **settings):
        description = json.loads(Path(shutil.copytree("run/stages/network-2", name), "run.json").read_text())
        description["config"][section].update(settings)
        description["normalizer"]["lowercase"] = description["config"]["data"]["lowercase"]
        Path(name, "run.json").write_text(json.dumps(description))
        return f"network={name}"

    plain = network("plain", "data")
    before = snapshot("run")
    for keys, message in (
        ("network=absent", "does not exist"),
        (f"network={STORED / 'ngram_v1'}", "is no network"),
        ("network=run/stages/network-2", "may replace"),
        (f"network={STORED / 'v1'}", "does not know 100% of the words"),
        (network("backward", "model", direction="backward"), "does not read forward"),
        (network("carry", "model", state="carry"), "model.state=reset"),
        (network("lower", "data", lowercase=True), "reads text with data.lowercase=true"),
        (f"{plain} data.tokenize=13a", "words such as '|||'"),
        (f"{plain} model.hidden=9", "Leave out model.hidden="),
        (f"{plain} more_bptt=[6]", "Leave out more_bptt"),
    ):
        assert message in command(f"experiment out=run resume=true more_bptt=[] {keys}", 2)
    assert snapshot("run") == before
    # Its words are in lower case already.
    config = config_of("run")
    config.network, config.data.lowercase = "plain", True
    assert open_network(config, read_texts(config), "run").path.name == "plain"
