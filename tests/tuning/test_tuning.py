from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from rnnlm_jax import DataConfig, DecoderOutput, TuneConfig, rescore, score_translations, train_ngram, tune
from rnnlm_jax.cli.main import main
from rnnlm_jax.tuning.surface import Surface
from tests.helpers import last_wins, zipf_text
from tests.stored import STORED

OUTPUT = DecoderOutput(["list"])


@pytest.fixture(autouse=True)
def noisy_list():
    """Hypotheses are references with some words spoilt. `good` counts those, and the total hardly does."""
    generator = np.random.default_rng(0)
    references = [line for line in zipf_text(120, 9).splitlines() if len(line.split()) > 5][:40]
    Path("ref").write_text("\n".join(references))
    with Path("list").open("w") as file:
        for sentence, line in enumerate(references):
            for _ in range(8):
                spoilt = generator.random(len(line.split())) < 0.25
                words = " ".join(np.where(spoilt, "w39", line.split()))
                good, noise = -spoilt.sum(), generator.normal(size=2)
                features = f"good= {good / 1000} bad= {-good} noise= {noise[0]} {noise[1]} same= 1"
                print(f"{sentence} ||| {words} ||| {features} ||| {noise.sum() + good / 5 - 300}", file=file)


def test_the_surface_equals_a_plain_argmax():
    generator = np.random.default_rng(0)
    sentences = generator.permutation(np.repeat(np.arange(20), generator.integers(1, 30, 20)))
    table, statistics = (
        generator.integers(-3, 4, (len(sentences), 4)) * 1.0,
        generator.random((len(sentences), 3)),
    )
    surface = Surface(sentences, table[:, 0] - 1e6, table[:, 1:], statistics)
    for change in generator.integers(-2, 3, (20, 3)):
        scores = table @ [1, *change]
        best = [max(np.flatnonzero(sentences == sentence), key=scores.__getitem__) for sentence in range(20)]
        assert surface.sums_after(change) == pytest.approx(statistics[best].sum(axis=0))


@pytest.mark.parametrize("objective", ["bleu", "bleu_nist", "ter", "wer"])
def test_each_objective_improves_and_is_what_rescoring_gives(objective):
    result = tune(OUTPUT, ["ref"], config=TuneConfig(objective, restarts=2))
    rescored = rescore(OUTPUT, weights=result.folder, refs=["ref"])
    scores = score_translations(rescored.folder / "best.txt", ["ref"]).scores
    assert result.objective == pytest.approx(scores.get(objective) or scores["bleu"] + 4 * scores["nist"])
    assert (result.bleu_before, result.bleu) == pytest.approx((rescored.bleu_before, scores["bleu"]))
    assert result.bleu > result.bleu_before + 15 and result.weights["same"] == 0


def test_a_seed_repeats_and_a_second_run_is_never_worse():
    first, again = (tune(OUTPUT, ["ref"], config=TuneConfig(features="listed", restarts=3)) for _ in range(2))
    assert first.weights == again.weights and first.weights["total"] == 0
    second = tune(OUTPUT, ["ref"], weights=first.folder, config=TuneConfig(restarts=0, seed=2))
    assert second.bleu >= second.bleu_before == first.bleu


def test_weights_can_be_fixed_or_kept_non_negative():
    Path("start").write_text("total 1\ngood 7\nbad -1")
    config = TuneConfig(fixed=["good"], nonnegative=["bad", "noise"], restarts=2)
    weights = tune(OUTPUT, ["ref"], weights="start", config=config).weights
    assert weights["good"] == 7 and weights["bad"] == 0 and min(weights["noise"]) >= 0


@pytest.mark.parametrize("labelled", [True, False])
def test_three_commands_tune_only_what_was_added_and_gain_on_other_sentences(labelled, texts, result_of):
    if not labelled:
        Path("list").write_text(
            " ".join(word for word in Path("list").read_text().split(" ") if word[-1] != "=")
        )
    train_ngram(DataConfig(str(texts / "train")), out="lm")
    assert main("rescore", ["nbest=list", "lm=lm", "out=dev"]) == 0
    assert main("tune", ["nbest=dev/nbest.txt", "refs=[ref]", "sentences=0:20", "out=tuned"]) == 0
    assert list(result_of("tuned")["weights"]) == ["total", "NgramLM0", "Length0"]
    assert Path("tuned/progress.png").stat().st_size > 10_000
    for out, source in (("a", ["nbest=list", "lm=lm"]), ("b", ["nbest=dev"])):
        assert main("rescore", [*source, "weights=tuned", "refs=ref", "sentences=20:40", f"out={out}"]) == 0
    assert result_of("a")["bleu"] == result_of("b")["bleu"] > result_of("a")["bleu_before"] + 15
    assert main("rescore", ["nbest=list", "weights=tuned"]) == 2


def test_graphs_are_drawn_anew_until_nothing_new_comes():
    generator, references = np.random.default_rng(0), Path("ref").read_text().splitlines()[:8]
    Path("ref").write_text("\n".join(references))
    Path("graphs").mkdir()
    for sentence, words in enumerate(map(str.split, references)):
        arcs = [
            f"{at} {at + 1} {generator.normal()} ||| {int(word == right)} {generator.normal()} ||| {word}\n"
            for at, right in enumerate(words)
            for word in (right, "x", "y")
        ]
        Path(f"graphs/{sentence}.wg").write_text(f"# right 0 , noise 0\n{len(words)}\n{''.join(arcs)}")
    output = DecoderOutput(graphs="graphs", size=10)
    result = tune(output, ["ref"], config=TuneConfig(restarts=2))
    assert 1 < result.rounds < 20 and result.hypotheses > 80 and result.bleu_before < 30
    best = (rescore(output, weights=result.folder).folder / "best.txt").read_text().splitlines()
    assert result.bleu == pytest.approx(sacrebleu.corpus_bleu(best, [references]).score) == pytest.approx(100)


def test_stored_weights_keep_their_meaning():
    rescore(OUTPUT, "out", weights=STORED / "weights_v1")
    Path("same").write_text("total 1\nnoise -1 -0.5\nLength0 0.25")
    assert (rescore(OUTPUT, weights="same").folder / "nbest.txt").read_text() == Path(
        "out/nbest.txt"
    ).read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("objective=meteor", "be bleu, bleu_nist"),
        ("features=added", "leaves 0 weights"),
        ("fixed=[LM0]", "fixed= names LM0, and the features are good, bad"),
        ("refs=list verbatim=true", "list has 320 lines, and list has 40 sentences"),
    ],
)
def test_mistakes_get_a_message(arguments, message, capsys):
    assert (
        main("tune", last_wins("nbest=list", "refs=ref", *arguments.split())) == 2
        and message in capsys.readouterr().err
    )
