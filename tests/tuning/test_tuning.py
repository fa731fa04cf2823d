from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from scipy.optimize import approx_fprime
from scipy.special import softmax

from rnnlm_jax import DataConfig, DecoderOutput, TuneConfig, rescore, score_translations, train_ngram, tune
from rnnlm_jax.cli.main import main
from rnnlm_jax.tuning.expected import ExpectedCost
from rnnlm_jax.tuning.surface import Surface
from tests.helpers import last_wins, zipf_text
from tests.stored import STORED

OUTPUT = DecoderOutput(["list"])
EACH_METHOD = pytest.mark.parametrize("method", ["expected", "simplex"])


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


def test_the_expected_cost_and_its_gradient_equal_those_of_a_plain_loop():
    generator = np.random.default_rng(0)
    sentences = generator.permutation(np.repeat(np.arange(20), generator.integers(1, 9, 20)))
    table, statistics = generator.normal(size=(len(sentences), 4)), generator.random((len(sentences), 3))
    directions = generator.normal(size=(2, 3))

    def cost(sums):
        return np.log(sums[0]) * sums[1] / sums[2]

    def plain(point):
        logits = table @ [point[0], *point[1:] @ directions]
        return cost(sum(softmax(logits[sentences == at]) @ statistics[sentences == at] for at in range(20)))

    surface = Surface(sentences, table[:, 0], table[:, 1:], statistics)
    expected = ExpectedCost(surface.sizes, surface.along(directions), surface.statistics, cost)
    for point in generator.normal(size=(5, 3)) * [[1], [1], [3], [3], [1000]]:
        value, gradient = expected(point)
        assert value == pytest.approx(plain(point), abs=1e-5)
        assert gradient == pytest.approx(approx_fprime(point, plain, 1e-6), abs=1e-4)


def test_the_default_method_depends_on_neither_the_seed_nor_a_features_scale():
    first = tune(OUTPUT, ["ref"])
    again = tune(OUTPUT, ["ref"], config=TuneConfig(seed=2, restarts=1))
    assert (again.weights, again.cross_validated_gain) == (first.weights, first.cross_validated_gain)
    one, other = (tune(OUTPUT, ["ref"], config=TuneConfig(features="listed", seed=seed)) for seed in (1, 2))
    assert one.weights == other.weights
    Path("list").write_text(Path("list").read_text().replace(" bad=", "e3 bad="))
    scaled = first.weights | {"good": first.weights["good"] / 1000}
    for name, weight in tune(OUTPUT, ["ref"]).weights.items():
        assert weight == pytest.approx(scaled[name], rel=0.01)


@pytest.mark.parametrize(("objective", "method"), [("wer", "expected"), ("chrf", "simplex")])
def test_the_cross_validated_gain_is_that_of_tuning_without_each_fold(objective, method, command, result_of):
    lines, references = Path("list").read_text().splitlines(), Path("ref").read_text().splitlines()
    config, before, after = TuneConfig(objective, fixed=["good", "bad"], method=method), [], []
    for fold in range(5):
        others = [at for at in range(40) if at // 8 != fold]
        rows = (
            f"{new} {lines[8 * old + at].partition(' ')[2]}"
            for new, old in enumerate(others)
            for at in range(8)
        )
        Path("others").write_text("\n".join(rows))
        Path("others.ref").write_text("\n".join(references[at] for at in others))
        tuned = tune(DecoderOutput(["others"]), ["others.ref"], config=replace(config, restarts=0))
        for chosen, weights in ((before, None), (after, tuned.folder)):
            best = (rescore(OUTPUT, weights=weights).folder / "best.txt").read_text().splitlines()
            chosen += best[8 * fold : 8 * fold + 8]
    scores = []
    for chosen in (before, after):
        Path("chosen").write_text("\n".join(chosen))
        scores.append(score_translations("chosen", ["ref"]).scores[objective])
    gain = scores[0] - scores[1] if objective == "wer" else scores[1] - scores[0]
    printed = command(
        f"tune nbest=list refs=ref fixed=[good,bad] objective={objective} method={method} out=out"
    )
    assert result_of("out")["cross_validated_gain"] == pytest.approx(gain) and abs(gain) > 0.1
    assert f"a gain of {gain:.2f} in {objective}" in printed


def test_too_few_sentences_get_no_cross_validated_gain(command, result_of):
    assert "Held out" not in command("tune nbest=list refs=ref sentences=0:9 out=out")
    assert result_of("out")["cross_validated_gain"] is None


def test_weights_stay_if_all_hypotheses_are_as_good():
    Path("list").write_text("0 ||| a x ||| F= 1 ||| -1\n0 ||| a y ||| F= 2 ||| -2\n")
    Path("ref").write_text("a b")
    assert tune(OUTPUT, ["ref"], config=TuneConfig("wer")).weights == {"total": 1, "F": 0}


@EACH_METHOD
@pytest.mark.parametrize("objective", ["bleu", "bleu_nist", "chrf", "ter", "wer"])
def test_each_objective_improves_and_is_what_rescoring_gives(objective, method):
    result = tune(OUTPUT, ["ref"], config=TuneConfig(objective, restarts=2, method=method))
    rescored = rescore(OUTPUT, weights=result.folder, refs=["ref"])
    scores = score_translations(rescored.folder / "best.txt", ["ref"]).scores
    assert result.objective == pytest.approx(scores.get(objective) or scores["bleu"] + 4 * scores["nist"])
    assert (result.bleu_before, result.bleu) == pytest.approx((rescored.bleu_before, scores["bleu"]))
    assert result.bleu > result.bleu_before + 15 and result.weights["same"] == 0


@EACH_METHOD
def test_a_seed_repeats_and_a_second_run_is_never_worse(method):
    config = TuneConfig(features="listed", restarts=3, method=method)
    first, again = (tune(OUTPUT, ["ref"], config=config) for _ in range(2))
    assert first.weights == again.weights and first.weights["total"] == 0
    second = tune(OUTPUT, ["ref"], weights=first.folder, config=TuneConfig(restarts=0, seed=2, method=method))
    assert second.bleu >= second.bleu_before == first.bleu


@EACH_METHOD
def test_weights_can_be_fixed_or_kept_non_negative(method):
    Path("start").write_text("total 1\ngood 7\nbad -1")
    config = TuneConfig(fixed=["good"], nonnegative=["bad", "noise"], restarts=2, method=method)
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


@EACH_METHOD
def test_graphs_are_drawn_anew_until_nothing_new_comes(method):
    generator, references = np.random.default_rng(0), Path("ref").read_text().splitlines()[:10]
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
    result = tune(output, ["ref"], config=TuneConfig(restarts=2, method=method))
    assert result.cross_validated_gain > 50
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
