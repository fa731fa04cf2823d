import csv
import html
import json
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import sacrebleu

import rnnlm_jax
from rnnlm_jax.cli import experiment, translate
from rnnlm_jax.cli.app import part_of
from rnnlm_jax.experiment import comparison, first_pass, pipeline
from rnnlm_jax.experiment.command_line import command_line
from rnnlm_jax.experiment.config import from_fields
from rnnlm_jax.experiment.given_network import open_network
from rnnlm_jax.experiment.stages import Stages, read_description
from rnnlm_jax.experiment.systems import model_scores
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.weights import read_weights
from tests.helpers import snapshot, write_files, zipf_text
from tests.stored import STORED

ODD = {"w2": "|||", "w17": "<b>", "w3": "=1+1"}
TEXTS = [*(f"parallel.{part}={part}" for part in ("train", "dev", "test")), "source=x", "target=<i>"]
SMALL = ["model.hidden=12", "model.classes=5", "train.max_epochs=2", "size=10", "tune.restarts=0"]


def write_texts(folder):
    """The source has one word for two of the target's, so that a language model must choose."""
    for seed, (part, count) in enumerate([("train", 600), ("dev", 40), ("test", 50)]):
        lines = [line.split() for line in zipf_text(count, seed).splitlines()]
        pairs = [
            ([ODD.get(w, f"s{int(w[1:]) % 9}") for w in words], [ODD.get(w, w) for w in words])
            for words in lines
        ]
        pairs[3:3] = [([], ["w1"]), (["s1"] * 101, ["w1"] * 101), (["s1"], ["w1"] * 10)]
        for suffix, side in zip(("x", "<i>"), zip(*pairs, strict=True), strict=True):
            (folder / f"{part}.{suffix}").write_text("".join(" ".join(words) + "\n" for words in side))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    write_texts(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        further = ["orders=[2,3]", "more_bptt=[2]", "more_smoothings=[witten_bell]", "write_tables=true"]
        assert (
            experiment.main([*TEXTS, *SMALL, *further, "tune.max_rounds=2", "decoder.beam=10", "out=run"])
            == 0
        )
    return folder


@pytest.fixture
def copy(finished):
    shutil.copytree(finished, ".", dirs_exist_ok=True)


def lines_of(path):
    return Path(path).read_text().splitlines()


def remade(result):
    return [stage["stage"] for stage in result["stages"] if not stage["reused"]]


def test_every_figure_is_that_of_its_files(finished, result_of):
    result, run = result_of(finished / "run"), finished / "run"
    assert [(row["lm"], row["order"]) for row in result["rows"]] == [
        (lm, n) for n in (2, 3) for lm in ("ngram", "rnn", "mixture")
    ]
    assert {"ngram+rnn-3", "ngram-2-witten_bell", "mixture-3-witten_bell"} < {
        row["name"] for row in result["further_rows"]
    }
    for row in result["rows"] + result["further_rows"]:
        for part, path in (
            ("test", row["translations"]),
            ("dev", row["translations"].replace("-test/", "/")),
        ):
            bleu = sacrebleu.corpus_bleu(
                lines_of(run / path), [lines_of(finished / f"{part}.<i>")], tokenize="none"
            )
            assert row[f"{part}_bleu"] == pytest.approx(bleu.score) and bleu.score > 30
    assert result["best"]["dev_bleu"] == max(
        row["dev_bleu"] for row in result["rows"] + result["further_rows"]
    )
    row = result["rows"][-1]
    model = rnnlm_jax.load(run / row["model"])
    found = [rnnlm_jax.evaluate(model, finished / f"{part}.<i>").perplexity for part in ("dev", "test")]
    assert found == pytest.approx([row["perplexity"], row["test_perplexity"]], rel=1e-5)
    alone = rnnlm_jax.score_translations(
        run / row["translations"], [finished / "test.<i>"], baseline=run / result["rows"][3]["translations"]
    )
    assert (row["test_bleu_interval"], row["p_value"]) == (alone.intervals["bleu"], alone.p_values["bleu"])
    assert [row[f"test_{name}"] for name in alone.scores] == pytest.approx(list(alone.scores.values()))

    assert json.loads((run / "stages/network-3/run.json").read_text())["config"]["train"]["bptt"] == 3
    for name, features in (
        ("rnn-3", {"RNNLM0"}),
        ("mixture-2", {"MixLM0"}),
        ("ngram+rnn-2", {"NgramLM0", "RNNLM0"}),
    ):
        assert {
            n for n in read_weights(run / f"stages/system-{name}", "utf-8").features if "LM" in n
        } == features
    assert result["dropped"] == {"empty": 1, "overlong": 1, "unequal": 1}
    assert [entry["sentences"] for entry in result["corpus"]] == [600, 600, 43, 43, 53, 53]


def test_the_decoders_language_model_is_the_rescorers(finished):
    stages = finished / "run/stages"
    lists = load_lists(stages / "lists-3-dev/lists.npz")
    expected = np.log(10) * model_scores(lists, rnnlm_jax.load(stages / "ngram-3-modified_kneser_ney"), False)
    filled = lists.hypotheses.lengths > 0
    np.testing.assert_allclose(lists.matrix()[filled, -1], expected[filled], rtol=1e-5)


def test_a_systems_weights_serve_for_rescoring(finished):
    stages = finished / "run/stages"
    lists = load_lists(stages / "lists-3-test/lists.npz")
    Path("list").write_text("".join(lists.ranked_lines(read_weights(stages / "translator-3", "utf-8"))))
    output = rnnlm_jax.DecoderOutput(["list"])
    rnnlm_jax.rescore(output, "out", lms=[stages / "network-3"], weights=stages / "system-rnn-3")
    pairs = zip(lines_of("out/best.txt"), lines_of(stages / "system-rnn-3-test/best.txt"), strict=True)
    # Moses's format has no place for the word |||, and rounding may settle a tie otherwise.
    same = [found == expected for found, expected in pairs if "|||" not in expected]
    assert len(same) > 20 and sum(same) >= len(same) - 1


def test_the_report_stands_alone_and_keeps_words_as_text(finished):
    page = (finished / "run/report.html").read_text()
    assert "<b>" not in page and "<i>" not in page and "&lt;b&gt;" in page and "<mark>" in page
    assert not re.search(r'(src|href)="(?!data:)', page) and page.count("<img") == 4
    with (finished / "run/tables/corpus.csv").open() as file:
        assert [row["language"] for row in csv.DictReader(file)][:2] == ["x", "<i>"]
    latex = (finished / "run/tables/bleu.tex").read_text()
    assert "witten\\_bell" in latex and "95\\% from" in latex


def test_translating_repeats_the_best_system(copy, result_of):
    shutil.move("run", "moved")
    Path("text").write_bytes(
        b"\xef\xbb\xbf" + Path("test.x").read_bytes().replace(b"\n", b"\r\n") + b"never |0-1|\tseen|UNK"
    )
    assert translate.main(["system=moved", "text=text", "write_graphs=true", "out=out"]) == 0
    *found, last = lines_of("out/best.txt")
    assert found == lines_of(f"moved/{result_of('moved')['best']['translations']}") and found[3] == ""
    assert last == "never |0-1| seen|UNK" and result_of("out")["sentences"] == 54 == len(
        list(Path("out/graphs").iterdir())
    )
    assert rnnlm_jax.rescore(rnnlm_jax.DecoderOutput(["out/nbest.txt"]), "again").sentences == 54


def test_a_model_in_the_search_learns_from_corrections_only_after_translating(copy, result_of):
    lm, before = (
        "run/stages/network-2",
        rnnlm_jax.load("run/stages/network-2").fingerprint(),
    )
    # The source word s1 is nearly always w1, and this user wants w10.
    Path("text").write_text("s1\n" * 8 + "\n")
    Path("edits").write_text("w10\n" * 8)
    assert (
        translate.main(
            ["system=run", "text=text", f"lm={lm}", "corrections=edits", "dynamic_rate=2", "out=out"]
        )
        == 0
    )
    found, result = lines_of("out/best.txt"), result_of("out")
    assert lines_of("out/static.txt") == ["w1"] * 8 + [""] and (found[0], found[-2:]) == ("w1", ["w10", ""])
    assert (
        result["system"] in ("rnn-2", "ngram+rnn-2")
        and rnnlm_jax.load("run/stages/network-2").fingerprint() == before
    )
    translator = rnnlm_jax.Translator("run", lm, dynamic_rate=2)
    for expected in found[:8]:
        assert translator.translate("s1") == expected
        translator.learn("w10")
    assert translator.translate("") == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("corrections=test.<i>", "Give it as lm="),
        ("lm=run/stages/ngram-2-witten_bell corrections=test.<i>", "Leave out corrections="),
        ("lm=run/stages/network-2 corrections=dev.<i>", "test.x has 53, dev.<i> has 43"),
        pytest.param(f"lm={STORED / 'v2_gru'}", "from left to right", id="backward"),
        ("beam=3", "without lm="),
        ("tags=test.x", "had no tuples.tags"),
        ("system=run/stages", "holds no experiment"),
    ],
)
def test_mistakes_in_translating(arguments, message, finished, monkeypatch, capsys):
    monkeypatch.chdir(finished)
    assert translate.main(["system=run", "text=test.x", *arguments.split(" ", 1)]) == 2
    assert message in capsys.readouterr().err and not Path("outputs").exists()


def test_the_second_papers_experiment(result_of, capsys):
    write_texts(Path())
    for part in ("train", "dev", "test"):
        Path(f"{part}.pos").write_text(re.sub(r"\S+", "N", Path(f"{part}.x").read_text()))
        Path(f"{part}.other").write_text(Path(f"{part}.<i>").read_text().replace("w1 ", "W10 "))
    keys = [
        "task=btec",
        "orders=[3]",
        "min_counts=[5]",
        "tuples.tags=pos",
        "more_refs.dev=dev.other",
        "more_refs.test=test.other",
    ]
    assert experiment.main([*TEXTS, *SMALL, *keys, "tune.max_rounds=2", "out=run"]) == 0
    result = result_of("run")
    rows = result["rows"] + result["further_rows"]
    assert [(row["lm"], row["order"], row["min_count"], row["units"]) for row in rows] == [
        ("ngram", 4, None, "words"),
        ("feedforward", 3, 5, "words"),
        ("feedforward", 3, 5, "tuples"),
    ]
    options = rnnlm_jax.MetricOptions(lowercase=True, ignore_punctuation=True)
    for row, added in zip(rows, ([], ["RNNLM0"], ["TupleNetwork0"]), strict=True):
        alone = rnnlm_jax.score_translations(
            f"run/{row['translations']}", ["test.<i>", "test.other"], options=options
        )
        for name in ("bleu", "nist", "meteor"):
            assert [row[f"test_{name}"], *row[f"test_{name}_interval"]] == pytest.approx(
                [alone.scores[name], *alone.intervals[name]]
            )
        assert row["test_bleu"] > 30
        features = read_weights(f"run/stages/system-{row['name']}", "utf-8").features
        assert set(features) == {
            "Lexicon0",
            "WordPenalty0",
            "UnknownWordPenalty0",
            "TupleLM0",
            "NgramLM0",
            *added,
        }
    assert "s1|w1" in rnnlm_jax.load(f"run/{row['model']}").vocabulary.words
    assert "<b>" not in Path("run/report.html").read_text()

    assert translate.main(["system=run", "text=test.x"]) == 2 and "as tags=" in capsys.readouterr().err
    assert translate.main(["system=run", "text=test.x", "tags=test.pos", "out=out"]) == 0
    assert lines_of("out/best.txt") == lines_of(f"run/{result['best']['translations']}")
    searched = rnnlm_jax.translate(
        "run", "test.x", "out", lm=f"run/{result['rows'][1]['model']}", tags="test.pos"
    )
    assert rnnlm_jax.score_translations(searched.best, ["test.<i>"]).scores["bleu"] > 30


def test_the_settings_that_a_translator_or_task_brings():
    for arguments in (["translator=tuple"], ["task=tourist", "translator=tuple"], ["task=btec"]):
        keys = experiment.read_keys(arguments)
        keys.check()
        model = keys.model
        assert (model.name, model.embedding, model.hidden, model.classes) == ("feedforward", 32, 64, 1)
        assert (keys.usual_smoothing, keys.tuning().objective) == ("kneser_ney_backoff", "bleu_nist")
    assert experiment.read_keys(["translator=tuple", "model.classes=9"]).model.classes == 9
    # The demo's small settings must not reach a user's text.
    own = experiment.read_keys(TEXTS)
    assert (own.all_orders, own.size, own.max_sentences, own.phrases.max_length) == (
        [2, 3, 4, 5],
        200,
        None,
        7,
    )


def test_a_rerun_redoes_only_what_changed(copy, result_of, monkeypatch, capsys):
    before = result_of("run")
    Path("train.x").write_bytes(Path("train.x").read_bytes().replace(b"\n", b" \r\n"))
    assert experiment.main([*TEXTS, "out=run", "resume=true"]) == 0
    assert remade(result_of("run")) == [] and result_of("run")["rows"] == before["rows"]

    for side in ("x", "<i>"):
        Path(f"test.{side}").write_text("\n".join(lines_of(f"test.{side}")[:3]))
    fewer = ["out=run", "resume=true", "orders=[2]", "more_smoothings=[]"]
    with monkeypatch.context() as patch:
        patch.setattr(first_pass.Decoder, "decode", Mock(side_effect=KeyboardInterrupt))
        assert experiment.main(fewer) == 130
        assert experiment.main([*TEXTS, *SMALL, "out=unfinished"]) == 130
    assert translate.main(["system=unfinished", "text=test.x"]) == 2
    assert "has not finished" in capsys.readouterr().err and not Path("unfinished/result.json").exists()
    Path("run/stages/system-rnn-2/weights.json").unlink()
    assert experiment.main(["out=run", "resume=true"]) == 0
    tested = [f"system-{name}-2-test" for name in ("ngram", "rnn", "mixture", "ngram+rnn")]
    assert sorted(remade(result_of("run"))) == sorted(["lists-2-test", "system-rnn-2", *tested, "scores"])


def test_other_tools_files_take_the_place_of_stages(copy, result_of):
    """Ours stand in for theirs, so the results must stay."""
    before, again = (
        result_of("run")["rows"][:3],
        ["out=run", "resume=true", "orders=[2]", "more_smoothings=[]", "write_tables=false"],
    )
    links = lines_of("run/stages/alignment/alignment.txt")
    Path("links").write_text("\n".join([*links[:3], "", "", "0-0", *links[3:]]))
    assert experiment.main([*again, "align.file=links"]) == 0
    assert "alignment" in remade(result_of("run")) and "network-2" not in remade(result_of("run"))
    assert result_of("run")["rows"] == before

    tables = [
        f"phrases.{key}=run/stages/moses/{name}-table.gz"
        for key, name in (("table", "phrase"), ("reordering_table", "reordering"))
    ]
    assert experiment.main([*again, "align.file=null", *tables]) == 0
    assert result_of("run")["rows"][0]["test_bleu"] == pytest.approx(before[0]["test_bleu"], abs=3)


def test_a_users_decoder_takes_the_place_of_the_first_pass(copy, result_of, capsys):
    stages, weights = Path("run/stages"), read_weights("run/stages/translator-2", "utf-8")
    Path("list").write_text("".join(load_lists(stages / "lists-2-dev/lists.npz").ranked_lines(weights)))
    shutil.copytree(stages / "lists-2-test/graphs", "graphs")
    for source in Path().glob("*.x"):
        source.unlink()
    keys = [*TEXTS[:3], TEXTS[-1], *SMALL, "orders=[2]", "nbest.dev=list", "out=given"]
    for more, message in (
        ("graphs.test=run/stages/lists-2-dev/graphs", "has 43 sentences, and test.<i> has 53"),
        ("lm_feature=LM9", "Which feature"),
    ):
        assert experiment.main([*keys, "graphs.test=graphs", more]) == 2
        assert message in capsys.readouterr().err.replace(f"{Path.cwd()}/", "")
    assert experiment.main([*keys, "graphs.test=graphs"]) == 0
    found = read_weights("given/stages/lists-dev", "utf-8").features
    for name in ("LM0", "LexicalReordering0", "Distortion0"):
        assert found[name] == pytest.approx(weights.features[name], abs=1e-3)
    assert all(row["test_bleu"] > 30 for row in result_of("given")["rows"])
    assert translate.main(["system=given", "text=list"]) == 2
    assert "has no translator" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("parallel.dev=short", "short.x has 2 and .*short.<i> has 3"),
        ("parallel.test=long", "long.x, line 2: over the limit of 10,000 words"),
        ("parallel.train=train.x", "without the language's suffix"),
        ("parallel.train=long", "No training pair is left: there are 1 with an empty side, 1 with over"),
        ("target=null", "needs target="),
        ("orders=[1,2]", "from 2 to 20"),
        ("orders=[two]", "orders"),
        ("train.bptt=3", "follows orders="),
        ("data.train=train.x", "parallel.train"),
        ("model=backward", "forward, to be mixed"),
        ("task=ptb", "as rescoring needs"),
        ("more_smoothings=[wb]", "witten_bell"),
        ("tuples.order=3", "Leave out tuples.*. The phrase translator"),
        ("translator=tuple more_bptt=[6]", "Leave out more_bptt"),
        ("translator=tuple min_counts=[0]", "at least 1"),
        ("translator=tuple tuples.tags=<i>", "test.<i>, line 4: there are 1 tags for 0 words"),
        ("more_refs.dev=[test.x]", "dev.<i> has 43 and .*test.x has 53"),
        ("translator=neural", "translator=neural"),
        ("nbest.dev=train.x", "either nbest.test or graphs.test"),
        ("decoder.distortion_limit=99", "between 0 and 30"),
        ("out=taken", "holds stages"),
        ("resume=true", "out=FOLDER"),
    ],
)
def test_mistakes(arguments, message, capsys):
    write_texts(Path())
    Path("taken/stages").mkdir(parents=True)
    for name, sides in (("short", ("a\nb", "a\nb\nc\n")), ("long", ("\n" + "a " * 10_001, "a\nb"))):
        for suffix, text in zip(("x", "<i>"), sides, strict=True):
            Path(f"{name}.{suffix}").write_text(text)
    assert experiment.main([*TEXTS, *arguments.split()]) == 2
    assert re.search(message, capsys.readouterr().err) and not Path("outputs").exists()


def test_another_corpus_does_not_replace_an_experiment(copy, command):
    before = snapshot("run")
    for keys in ("model.hidden=9", "resume=true source=<i> target=x", "resume=true parallel.train=dev"):
        assert "holds an experiment on" in command(f"experiment out=run {keys}", 2)
    assert snapshot("run") == before


def test_a_rerun_keeps_the_finished_system_until_the_new_one_is_whole(copy, command, monkeypatch, result_of):
    before = snapshot("run")
    Path("links").write_text("0-0\n")
    for file in ("typo", "links"):
        command(f"experiment out=run resume=true align.file={file}", 2)
        assert snapshot("run") == before

    with monkeypatch.context() as patch:
        patch.setattr(comparison, "scores_on_test", Mock(side_effect=KeyboardInterrupt))
        command("experiment out=run resume=true model.hidden=9", 130)
    assert {path for path, content in snapshot("run").items() if before.get(path, content) != content} == {
        Path("run/experiment.json")
    }
    command("translate system=run text=test.x out=old")
    assert lines_of("old/best.txt") == lines_of(Path("run", result_of("run")["best"]["translations"]))

    command("experiment out=run resume=true")
    assert remade(result_of("run")) == ["scores"] and not Path("run/pending").exists()
    mixture = rnnlm_jax.load(
        Path("run").rename("moved") / "stages/mixture-network-3-ngram-3-modified_kneser_ney"
    )
    assert mixture.components[0].model.network.config.hidden == 9


@pytest.mark.parametrize(
    "pattern", ["phrases/targets.npy", "ngram-?-modified_kneser_ney/trie-*/children.npy"]
)
def test_a_damaged_stage_is_refused_and_made_again(pattern, copy, command):
    for file in Path("run/stages").glob(pattern):
        content = file.read_bytes()
        file.write_bytes(content[:200].ljust(len(content), b"\x7f"))
    assert f"{file.name} is damaged" in command("translate system=run text=test.x", 2)
    command("experiment out=run resume=true orders=[2] more_bptt=[] more_smoothings=[]")
    command("translate system=run text=test.x")


def config_of(folder):
    return from_fields(rnnlm_jax.ExperimentConfig(), read_description(Path(folder))["config"])


def test_another_experiments_stages_are_taken_over(copy, command, result_of):
    config = config_of("run")
    config.orders, config.more_smoothings = [2], []
    Path("run/stages/system-rnn-2-test/best.txt").write_text("damaged")
    before = snapshot("run")
    result = rnnlm_jax.run_experiment(config, "second", reuse=["absent", "train.x", "second", "run"])
    assert remade(result_of("second")) == ["system-rnn-2-test", "scores"]
    assert result.rows == result_of("run")["rows"][:3] and snapshot("run") == before
    assert len(list(Path("second/stages/lists-2-dev/graphs").iterdir())) == 43
    mixture = json.loads(Path("second", result.rows[2]["model"], "mixture.json").read_text())
    assert {Path(model["path"]).parent for model in mixture["components"]} == {Path.cwd() / "second/stages"}
    shutil.rmtree("run")
    command("translate system=second text=test.x out=out")
    assert lines_of("out/best.txt") == lines_of(Path("second", result.best["translations"]))
    with pytest.raises(rnnlm_jax.UserError, match="put it in a list"):
        rnnlm_jax.run_experiment(config, "third", reuse="second")


@pytest.mark.parametrize("fault", [None, "key", "revision", "unfinished", "replaced meanwhile"])
def test_only_a_whole_and_equal_stage_is_taken_over(fault, monkeypatch):
    def run(folder, need=1, revision=1, others=()):
        def build(out):
            (out / "file").write_text(folder)
            if (folder, fault) == ("other", "unfinished"):
                raise KeyboardInterrupt

        with suppress(KeyboardInterrupt):
            Stages(Path(folder), others=others).run("one", [need], build, revision=revision)

    def copy_and_replace(source, target, copy_file=shutil.copyfile):
        copy_file(source, target)
        if len(list(target.parent.iterdir())) == 2:
            run("other", need=3)

    run("other", need=1 + (fault == "key"), revision=1 + (fault == "revision"))
    if fault == "replaced meanwhile":
        monkeypatch.setattr(shutil, "copyfile", copy_and_replace)
    run("own", others=[Path("other")])
    assert Path("own/stages/one/file").read_text() == ("own" if fault else "other")
    assert [path.name for path in Path("own").iterdir()] == ["stages"]


def test_a_trained_network_takes_the_place_of_training(copy, command, result_of):
    """It is one of the experiment's own, so the results must stay."""
    shutil.copytree("run/stages/network-2", "sweep, <b>/job")
    Path("sweep, <b>/sweep.json").write_text("{}")
    before = result_of("run")["rows"][:3]
    command("experiment out=run resume=true orders=[2] more_bptt=[] more_smoothings=[] 'network=sweep, <b>'")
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
    assert "do not compare" in command("experiment out=run resume=true")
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


def test_the_reports_command_gives_the_same_configuration(finished, result_of, monkeypatch):
    odd = rnnlm_jax.ExperimentConfig(source="'x'", target="${y} é", translator="tuple", max_ratio=2.5, seed=7)
    odd.parallel.train, odd.parallel.dev, odd.parallel.test = "a b", "it's, $HOME", "tab\there\\"
    odd.more_refs.dev = ["a,b", "it's, [c]", 'd"']
    odd.optimizer = rnnlm_jax.OptimizerConfig("adam", 1e-05, clip=None, options={"b1": 0.5, "nesterov": True})
    odd.data.tokenize, odd.metrics.keyed = "13a", False
    tasks = (experiment.read_keys([f"task={task}"]) for task in ("demo", "tourist"))
    configs = [odd, experiment.read_keys(["translator=tuple"]), *tasks]
    commands = [(command_line(config.absolute()), config.absolute()) for config in configs]
    commands.append((result_of(finished / "run")["command_line"], config_of(finished / "run")))
    run = Mock(side_effect=rnnlm_jax.UserError("Enough."))
    monkeypatch.setattr(pipeline, "run_experiment", run)
    for count, (line, config) in enumerate(commands, 1):
        printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
        name, *arguments = printed.split("\0")[:-1]
        assert (name, experiment.main(arguments), run.call_count) == ("rnnlm-experiment", 2, count)
        assert run.call_args.args[0] == part_of(config, rnnlm_jax.ExperimentConfig)


def test_a_stage_of_another_revision_is_made_again():
    stamps = [Stages(Path()).run("one", [], lambda _: None, revision=number).stamp for number in (1, 1, 2, 2)]
    assert stamps[0] == stamps[1] != stamps[2] == stamps[3]


def test_its_models_read_raw_keyed_text_as_it_did(command, result_of):
    for seed, part in enumerate(("train", "dev", "test")):
        lines = [
            line.replace(" w1", ", W1") + "."
            for line in zipf_text(100 // (1 + 4 * bool(seed)), seed).splitlines()
        ]
        keyed = [f"{part}-{number} {line}\n" for number, line in enumerate(lines)]
        write_files(
            **{f"{part}_x": "".join(keyed), f"{part}_y": "".join(keyed[::-1]), part: "\n".join(lines)}
        )
    keys = " ".join([*TEXTS[:-1], *SMALL, "target=y orders=[2] tune.max_rounds=1"])
    command(f"experiment {keys} data.lowercase=true data.tokenize=13a out=run")
    assert result_of("run")["best"]["test_bleu"] > 80
    for row in result_of("run")["rows"]:
        found = rnnlm_jax.evaluate(rnnlm_jax.load(Path("run", row["model"])), "test")
        assert found.perplexity == pytest.approx(row["test_perplexity"], rel=1e-5)


def test_an_experiment_takes_lists_of_lines_and_of_words():
    write_files(train_en="a b c\nb c d\n" * 20, dev_en="a b c\nb c d\n")
    config = rnnlm_jax.ExperimentConfig(
        target="en", orders=[2], lm_feature="none", vocabulary=["a", "b", "c"]
    )
    config.model.hidden, config.train.max_steps = 4, 1
    config.parallel.train, config.parallel.dev, config.parallel.test = "train", "dev", "dev"
    config.nbest.dev = config.nbest.test = ["0 ||| a b c ||| F= 1 ||| 0", "1 ||| b c d ||| F= 1 ||| 0"]
    config.more_refs.dev = [["a b", "b c"]]
    for words in (["a", "b", "c"], ["a", "b"]):
        config.vocabulary = words
        stages = rnnlm_jax.run_experiment(config, "run").folder / "stages"
        for name in ("ngram-2-modified_kneser_ney", "network-2"):
            assert set(rnnlm_jax.load(stages / name).vocabulary.words) == {*words, "</s>", "<unk>"}
