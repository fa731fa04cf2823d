import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError, mix, train_ngram
from rnnlm_jax.cli.main import main
from rnnlm_jax.models import scoring
from rnnlm_jax.models.mixing import fit_weights
from rnnlm_jax.text import reading
from tests.helpers import small_config


def probs(model, lines):
    model = rnnlm_jax.load(model) if isinstance(model, str | Path) else model
    return 10 ** np.array([value for scored in rnnlm_jax.score(model, lines) for value in scored.log10_probs])


def unigrams(name, **probs):
    entries = "".join(
        f"{np.log10(p)} {word}\n" for word, p in (probs | {"</s>": 1 - sum(probs.values())}).items()
    )
    Path(name).write_text(f"\\data\\\nngram 1={len(probs) + 1}\n\\1-grams:\n{entries}\\end\\\n")
    return name


@pytest.fixture
def pair(texts):
    for order in (1, 3):
        train_ngram(
            DataConfig(str(texts / "train")), NgramConfig(order), f"all/{order}", arpa=f"all/{order}.arpa"
        )
    return ["all/1", "all/3.arpa"]


@pytest.mark.parametrize("models", [1, 2, 3, 8])
def test_fitted_weights_are_those_of_slow_em(models):
    generator = np.random.default_rng(models)
    for _ in range(4):
        table = generator.random((models, 200)) ** generator.integers(1, 9, (models, 1))
        table[1:][generator.random((models - 1, 200)) < 0.1] = 0
        weights = np.full(models, 1 / models)
        for _ in range(3000):
            weights = (weights[:, None] * table / (weights @ table)).mean(axis=1)
        with np.errstate(divide="ignore"):
            assert fit_weights(np.log10(table) - 400) == pytest.approx(weights, abs=1e-3)


def test_models_of_every_kind_mix_word_by_word(texts, pair, monkeypatch, caplog):
    config = small_config(texts, max_epochs=1)
    config.model.state = "carry"
    paths = [rnnlm_jax.train(config).folder, *pair, mix(pair, weights=[0.5, 0.5]).folder]
    lines = [*(texts / "test").read_text().splitlines(), "w1 zebra w2"]
    expected = np.array([0.4, 0.1, 0.3, 0.2]) @ [probs(path, lines) for path in paths]
    monkeypatch.setattr(scoring, "_BLOCK_TOKENS", 100)
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 400)
    assert probs(mix(paths, weights=[0.4, 0.1, 0.3, 0.2]).folder, lines) == pytest.approx(expected, rel=1e-4)
    assert "vocabularies differ" not in caplog.text


def test_the_command_fits_plots_and_gives_a_model(texts, trained, pair, result_of, capsys):
    name = shutil.move(pair[1], "$\\año$ 1, (b)=c")
    assert main("mix", [f"lms=[{trained.folder}, '{name}']", f"text={texts / 'valid'}", "out=mixed"]) == 0
    result = result_of("mixed")
    assert f"Weight {result['weights'][1]:.4f}: {name}" in capsys.readouterr().out
    alone, curve = [component["perplexity"] for component in result["components"]], dict(result["curve"])
    assert alone[0] == pytest.approx(trained.valid.perplexity) and [curve[1], curve[0]] == pytest.approx(
        alone
    )
    assert result["perplexity"] <= min(curve.values()) + 1e-9 and result["perplexity"] < min(alone)
    assert Path("mixed/lambda.png").stat().st_size > 10_000
    assert main("eval", ["lm=mixed", f"text={texts / 'valid'}", "out=scores"]) == 0
    assert result_of("scores")["perplexity"] == pytest.approx(result["perplexity"])
    assert (
        main("sample", ["lm=mixed", "count=3", "out=drawn"]) == 0
        and len(result_of("drawn")["sentences"]) == 3
    )


def test_different_vocabularies_by_hand(caplog):
    paths = [unigrams("open", a=0.4, b=0.1, **{"<unk>": 0.3}), unigrams("closed", a=0.5, c=0.2, d=0.1)]
    Path("text").write_text("a b c d <unk> zebra")
    result = mix(paths, "text", weights=[0.5, 0.5])
    assert "6 words, open knows 4 and lacks 2; closed knows 4 and lacks 2" in caplog.text
    expected = {"</s>": 0.2, "a": 0.45, "b": 0.05, "<unk>": 0.05, "c": 0.15, "d": 0.1}
    model = rnnlm_jax.load(result.folder)
    row = 10 ** model.advance(model.start(1), np.array([0]))[1][0]
    assert dict(zip(model.vocabulary.words, row, strict=True)) == pytest.approx(expected)
    assert row.sum() == pytest.approx(1) and probs(model, ["b c"]) == pytest.approx([0.05, 0.15, 0.2])
    assert result.mixed.perplexity == pytest.approx(np.prod(list(expected.values())) ** (-1 / 6))
    assert result.components[0]["perplexity"] == pytest.approx((0.4 * 0.1 * 0.3 * 0.2) ** (-1 / 4))
    assert (result.mixed.oovs, result.components[0]["oovs"]) == (1, 3)
    assert np.isfinite(mix(paths, "text").mixed.perplexity)
    assert mix(paths, "text", weights=[0, 1]).mixed == rnnlm_jax.evaluate(rnnlm_jax.load("closed"), "text")


def test_text_is_prepared_as_any_model_asks(texts, pair):
    train_ngram(DataConfig(str(texts / "train"), lowercase=True), out="lower")
    model = mix(["lower", pair[1]], weights=[0.5, 0.5]).model
    assert probs(model, ["W1 W2"]) == pytest.approx(probs(model, ["w1 w2"]))
    train_ngram(DataConfig((texts / "train").read_text().upper().splitlines()), out="upper")
    with pytest.raises(UserError, match=r"changes words of upper such as 'W1'.*data.verbatim=true"):
        mix(["lower", "upper"], weights=[0.5, 0.5])


@pytest.mark.parametrize("changed", ["run", "all/1", "all/3.arpa"])
def test_a_changed_model_is_named(changed, pair, run_copy, texts):
    mix(["run", *pair], out="inner", weights=[0.2, 0.3, 0.5])
    mix(["inner"], out="outer", weights=[1])
    if changed == "run":
        rnnlm_jax.train(small_config(texts, max_epochs=4), "run", resume=True)
    else:
        place = {"arpa": changed} if changed.endswith("arpa") else {"out": changed}
        train_ngram(DataConfig(str(texts / "train")), NgramConfig(2), **place, overwrite=True)
    with pytest.raises(UserError, match=f"inner has changed since its weight was set: .*{changed}. Restore"):
        rnnlm_jax.load("outer")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("text=text", "lms=[A,B] is missing"),
        ("lms=[] text=text", "Give lms=[A,B]"),
        ("lms=[a,b]", "text=FILE"),
        ("lms=[a,c] text=text", "c does not exist"),
        ("lms=[a,text] text=text", "text is no model"),
        ("lms=a,b text=absent", "absent does not exist"),
        ("lms=[a,b] weights=[0.7]", "2 numbers from 0 to 1"),
        ("lms=[a,b] weights=[0.7,0.7]", "sum to 1"),
        ("lms=[a,b] weights=[1.5,-0.5]", "from 0 to 1"),
        ("lms=[a,b] weights=[nan,1]", "sum to 1"),
        ("lms=[a,b] weights=[half,half]", "weights"),
        ("lms=[a,outer] text=text out=inner", "one of its own models"),
    ],
)
def test_mistakes_get_a_message(arguments, message, capsys):
    Path("text").write_text("a b\n")
    mix([unigrams("a", a=0.5), unigrams("b", b=0.5)], out="inner", weights=[0.5, 0.5])
    mix(["inner"], out="outer", weights=[1])
    assert main("mix", arguments.split()) == 2 and message in capsys.readouterr().err
    assert len(rnnlm_jax.load("outer").vocabulary) == 3
