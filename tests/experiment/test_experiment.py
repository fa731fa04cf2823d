import csv
import json
import re
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import sacrebleu

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.experiment import pipeline
from rnnlm_jax.experiment.command_line import command_line
from rnnlm_jax.experiment.systems import model_scores
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from rnnlm_jax.hypotheses.weights import read_weights
from tests.experiment.helpers import SMALL, TEXTS, config_of, lines_of, write_texts
from tests.helpers import last_wins, read_keys, write_files, zipf_text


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
    assert main("experiment", [*TEXTS, *SMALL, *keys, "tune.max_rounds=2", "out=run"]) == 0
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

    assert main("translate", ["system=run", "text=test.x"]) == 2 and "as tags=" in capsys.readouterr().err
    assert main("translate", ["system=run", "text=test.x", "tags=test.pos", "out=out"]) == 0
    assert lines_of("out/best.txt") == lines_of(f"run/{result['best']['translations']}")
    searched = rnnlm_jax.translate(
        "run", "test.x", "out", lm=f"run/{result['rows'][1]['model']}", tags="test.pos"
    )
    assert rnnlm_jax.score_translations(searched.best, ["test.<i>"]).scores["bleu"] > 30


def test_the_settings_that_a_translator_or_task_brings():
    for arguments in (["translator=tuple"], ["task=tourist", "translator=tuple"], ["task=btec"]):
        keys = read_keys(arguments, "experiment")
        keys.check()
        model = keys.model
        assert (model.name, model.embedding, model.hidden, model.classes) == ("feedforward", 32, 64, 1)
        assert (keys.usual_smoothing, keys.tuning().objective) == ("kneser_ney_backoff", "bleu_nist")
    assert read_keys(["translator=tuple", "model.classes=9"], "experiment").model.classes == 9
    # The demo's small settings must not reach a user's text.
    own = read_keys(TEXTS, "experiment")
    assert (own.all_orders, own.size, own.max_sentences, own.phrases.max_length) == (
        [2, 3, 4, 5],
        200,
        None,
        7,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("parallel.dev=short", "short.x has 2 and .*short.<i> has 3"),
        ("parallel.test=long", "long.x, line 2: over the limit of 10,000 words"),
        ("parallel.train=train.x", "without the language's suffix"),
        ("parallel.train=long", "No training pair is left: there are 1 with an empty side, 1 with over"),
        ("target=null", "needs target="),
        ("orders=[1,2]", "between 2 and 20"),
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
    assert main("experiment", last_wins(*TEXTS, *arguments.split())) == 2
    assert re.search(message, capsys.readouterr().err) and not Path("outputs").exists()


def test_the_reports_command_gives_the_same_configuration(finished, result_of, monkeypatch):
    odd = rnnlm_jax.ExperimentConfig(source="'x'", target="${y} é", translator="tuple", max_ratio=2.5, seed=7)
    odd.parallel.train, odd.parallel.dev, odd.parallel.test = "a b", "it's, $HOME", "tab\there\\"
    odd.more_refs.dev = ["a,b", "it's, [c]", 'd"']
    odd.optimizer = rnnlm_jax.OptimizerConfig("adam", 1e-05, clip=None, options={"b1": 0.5, "nesterov": True})
    odd.data.tokenize, odd.metrics.keyed = "13a", False
    tasks = (read_keys([f"task={task}"], "experiment") for task in ("demo", "tourist"))
    configs = [odd, read_keys(["translator=tuple"], "experiment"), *tasks]
    commands = [(command_line(config.absolute()), config.absolute()) for config in configs]
    commands.append((result_of(finished / "run")["command_line"], config_of(finished / "run")))
    run = Mock(side_effect=rnnlm_jax.UserError("Enough."))
    monkeypatch.setattr(pipeline, "run_experiment", run)
    for count, (line, config) in enumerate(commands, 1):
        printed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"], text=True)
        name, *arguments = printed.split("\0")[:-1]
        assert (name, main("experiment", arguments), run.call_count) == ("rnnlm-experiment", 2, count)
        assert run.call_args.kwargs["config"] == config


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
        stages = rnnlm_jax.run_experiment(config, "run", overwrite=True).folder / "stages"
        for name in ("ngram-2-modified_kneser_ney", "network-2"):
            assert set(rnnlm_jax.load(stages / name).vocabulary.words) == {*words, "</s>", "<unk>"}
