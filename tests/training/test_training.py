import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import optax
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, ModelConfig, RunConfig, TrainConfig
from rnnlm_jax.cli.main import main
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.training import loop
from rnnlm_jax.training.automatic import fit_to_corpus, with_stored_choices
from rnnlm_jax.training.config import OptimizerConfig, stored_config
from rnnlm_jax.training.schedule import Progress, follow_validation, has_converged, rate_scales
from rnnlm_jax.training.step.stepper import Stepper
from tests.helpers import assert_trees_close, small_arguments, small_config


def test_a_run_learns_and_reports(trained, texts, result_of):
    result = result_of(trained.folder)
    curve = [epoch["valid_perplexity"] for epoch in result["epochs"]]
    assert len(curve) == 3 and curve[2] < 0.9 * curve[0]
    assert result["valid"]["perplexity"] == min(curve)
    assert result["test"]["tokens"] == len((texts / "test").read_text().split()) + 70
    assert 0 < result["epochs"][0]["seconds"] < result["epochs"][2]["seconds"]
    assert result["words_per_second"] == trained.words_per_second > 0
    logged = [json.loads(line) for line in (trained.folder / "metrics.jsonl").read_text().splitlines()]
    assert [record["valid_perplexity"] for record in logged if record["event"] == "validation"] == curve
    assert (trained.folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_moved_folder_needs_only_its_path(trained, run_copy, texts):
    model = rnnlm_jax.load(run_copy.rename("mi modelo (año 2)"))
    assert isinstance(model, rnnlm_jax.LanguageModel)
    assert rnnlm_jax.evaluate(model, texts / "test") == trained.test


def test_another_seed_gives_another_model(trained, texts):
    assert rnnlm_jax.train(replace(small_config(texts), seed=2)).valid != trained.valid


def test_text_options_and_state_policy_are_stored(texts):
    config = small_config(texts, max_steps=2)
    config.data.lowercase, config.data.tokenize, config.model.state = True, "13a", "carry"
    model = rnnlm_jax.load(rnnlm_jax.train(config).folder)
    first, second = rnnlm_jax.score(model, ["W1, w2!"] * 2)
    assert first.words == ["w1", ",", "w2", "!", "</s>"]
    assert first.log10_probs[0] != second.log10_probs[0]


def script_validation(monkeypatch, perplexities):
    """Make validation give these figures. Returns the list of the weights that it was given."""
    seen = []

    def scripted(model, corpus):
        seen.append(jax.tree.map(np.array, model.weights))
        return SimpleNamespace(perplexity=perplexities[len(seen) - 1], measure="perplexity")

    monkeypatch.setattr(loop, "perplexity_of", scripted)
    return seen


def test_early_stopping_keeps_the_best_and_the_latest(texts, monkeypatch):
    seen = script_validation(monkeypatch, [30, 20, 25, 26])
    result = rnnlm_jax.train(small_config(texts, max_epochs=50, patience=2), "run")
    assert len(result.epochs) == 4
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == ["2", "4"]
    assert_trees_close(result.model.weights, seen[1], 0)
    assert_trees_close(rnnlm_jax.load("run").weights, seen[1], 0)


def test_rnnlms_schedule_undoes_a_worse_epoch(texts, monkeypatch):
    seen = script_validation(monkeypatch, [30, 35])
    rnnlm_jax.train(small_config(texts, max_epochs=2, schedule="rnnlm"), "run")
    latest = Checkpoints(Path("run")).restore(2, "weights", seen[0])
    assert_trees_close(latest, seen[0], 0)


def follow(config, perplexities):
    progress, scales = Progress(), []
    for perplexity in perplexities:
        assert not has_converged(progress, config)
        scales.append(progress.rate_scale)
        follow_validation(progress, perplexity, 1, config)
    assert has_converged(progress, config)
    return scales


def test_rnnlms_schedule_equals_a_real_log():
    """rnnlm on Tourist, -hidden 50 -class 200 -bptt 5 -independent: its entropies and rates."""
    entropies = [1.8840, 1.6581, 1.5934, 1.5706, 1.5485, 1.5495, 1.4974, 1.4772, 1.4680, 1.4659]
    scales = follow(TrainConfig(schedule="rnnlm"), [2**entropy for entropy in entropies])
    assert [0.1 * scale for scale in scales] == [0.1] * 6 + [0.05, 0.025, 0.0125, 0.00625]


def test_the_cosine_falls_to_the_nearer_limit_and_never_stalls():
    config = TrainConfig(schedule="cosine", max_epochs=3, warmup_steps=4, patience=1)
    expected = optax.cosine_decay_schedule(1, 30)(np.arange(30.0)) * np.minimum(np.arange(1, 31) / 4, 1)
    assert rate_scales(Progress(), 30, 10, config, None) == pytest.approx(expected.tolist(), abs=1e-6)
    progress = Progress(steps=10, reference_perplexity=1)
    follow_validation(progress, 100, 1, config)
    assert rate_scales(progress, 1, 10, replace(config, max_steps=20), None) == [0.5]
    assert progress.stalls == 0 and not has_converged(Progress(stalls=1), config)


def test_a_resumed_run_keeps_the_automatic_settings_that_it_began_with():
    config = RunConfig(model=ModelConfig(classes=10, maxent_size=1000))
    begun = fit_to_corpus(config, 10**8, 10**3, "gpu")
    begun.optimizer.rate, begun.optimizer.maxent_rate = 0.123, 0.456
    assert fit_to_corpus(with_stored_choices(config, begun), 10**4, 10**4) == begun
    config.train.dropout = 0.25
    assert with_stored_choices(config, begun).train.dropout == 0.25


@pytest.mark.parametrize(
    ("model", "optimizer", "tokens", "expected"),
    [
        (ModelConfig(), OptimizerConfig(), 930_000, (0.0, None, 0.25, 0.15)),
        (ModelConfig(tied=True), OptimizerConfig(), 930_000, (0.036, 0.0024, 0.1, 0.1)),
        (ModelConfig("lstm"), OptimizerConfig(), 930_000, (0.036, 0.0024, 0.25, 0.15)),
        (ModelConfig("lstm"), OptimizerConfig(), 35_000_000, (0.0, None, 1.5, 0.075)),
        (ModelConfig("lstm"), OptimizerConfig(weight_decay=0.0), 930_000, (0.0, None, 0.25, 0.15)),
        (ModelConfig("lstm"), OptimizerConfig(weight_decay=0.5), 930_000, (0.5, None, 0.25, 0.15)),
        (ModelConfig("lstm"), OptimizerConfig(table_decay=0.0), 930_000, (0.036, 0.0, 0.25, 0.15)),
        (ModelConfig("lstm"), OptimizerConfig("adam"), 930_000, (0.0, None, None, None)),
    ],
)
def test_automatic_decay_and_table_rates(model, optimizer, tokens, expected):
    chosen = fit_to_corpus(RunConfig(model=model, optimizer=optimizer), tokens, 10_000).optimizer
    assert (chosen.weight_decay, chosen.table_decay, chosen.input_rate, chosen.output_rate) == expected


@pytest.mark.parametrize("stored_decay", [0.0, None])
def test_a_resumed_run_keeps_the_decay_that_it_began_with(stored_decay):
    config = RunConfig(model=ModelConfig("lstm", classes=10))
    begun = fit_to_corpus(replace(config, optimizer=OptimizerConfig(weight_decay=stored_decay)), 10**6, 10**4)
    assert fit_to_corpus(with_stored_choices(config, begun), 10**4, 10**4) == begun


def test_plateau_halves_at_each_stall():
    assert follow(TrainConfig(patience=3), [200, 150, 151, 140, 139.9, 130, 131]) == [
        1,
        1,
        1,
        0.5,
        0.5,
        0.25,
        0.25,
    ]


@pytest.mark.parametrize(("bptt", "window"), [(2, 16), (9, 16), (16, 16), (None, 16), (20, 21)])
def test_bptt_changes_the_batch_only_past_the_window(bptt, window, caplog):
    train = fit_to_corpus(RunConfig(train=TrainConfig(bptt=bptt)), 10**6, 10**4).train
    assert (train.window, train.streams) == (window, 128)
    assert ("train.window=21" in caplog.text) == (window == 21)


@pytest.mark.parametrize(
    ("arguments", "notice"),
    [
        (["recipe=rnnlm"], "sgd, fast path"),
        (["optimizer.name=adamw", "optimizer.options.b1=0.8"], "falls back to dense updates"),
        (["train.fast=false", "model.classes=1", "train.bptt=3"], "dense oracle"),
        (["model.classes=500"], "model.classes=500 is too many"),
    ],
)
def test_other_settings_learn_and_say_what_they_do(arguments, notice, texts, capsys, result_of):
    assert main("train", [*small_arguments(texts), *arguments, "out=run"]) == 0
    messages = capsys.readouterr().err
    assert notice in messages
    assert ("falls back" in messages) == ("falls back" in notice)
    curve = [epoch["valid_perplexity"] for epoch in result_of("run")["epochs"]]
    assert curve[-1] < curve[0]
    assert rnnlm_jax.evaluate(rnnlm_jax.load("run"), texts / "valid").perplexity == min(curve)


def test_the_smallest_text_trains():
    Path("text").write_text("a\na\n")
    result = rnnlm_jax.train(RunConfig(DataConfig("text"), ModelConfig(hidden=4), TrainConfig(max_epochs=2)))
    assert result.valid.tokens == 2 and result.valid.perplexity < 2.1


def test_tourist_beats_the_best_ngram(real_data, result_of):
    """KenLM's best modified Kneser-Ney model, of order 4, has a test perplexity of 3.189."""
    assert main("train", ["task=tourist", "out=run"]) == 0
    assert result_of("run")["test"]["perplexity"] < 3.0


def test_ptb_has_no_unknown_words_and_every_token_counts(real_data, result_of):
    assert main("train", ["task=ptb", "train.max_steps=100", "out=run"]) == 0
    result = result_of("run")
    assert (result["test"]["tokens"], result["test"]["oovs"], result["vocabulary_size"]) == (
        82_430,
        0,
        10_000,
    )
    assert result["steps"] == 100 and result["valid"]["perplexity"] < 450


def test_an_optax_transformation_trains_as_the_one_of_its_name(texts):
    named = replace(small_config(texts, max_epochs=2), optimizer=OptimizerConfig("adam", 0.02))
    expected = rnnlm_jax.train(named, devices=1).valid.perplexity
    tuned = rnnlm_jax.run_config(recipe="ptb_lstm").optimizer
    first = replace(small_config(texts, max_epochs=1), optimizer=tuned)
    rnnlm_jax.train(first, "run", optimizer=optax.adam(0.02))
    resumed = rnnlm_jax.train(
        small_config(texts, max_epochs=2), "run", resume=True, optimizer=optax.adam(0.02)
    )
    assert resumed.valid.perplexity == pytest.approx(expected, rel=1e-5)
    with pytest.raises(UserError, match="Pass it to train again"):
        rnnlm_jax.train(stored_config(Path("run")), "run", resume=True)


def test_an_optax_schedule_sets_each_steps_rate(texts, monkeypatch):
    scales, run = [], Stepper.run
    monkeypatch.setattr(Stepper, "run", lambda *args: scales.extend(args[4]) or run(*args))
    config = replace(small_config(texts, min_improvement=0.9), optimizer=OptimizerConfig(rate=0.01))
    schedule = optax.cosine_decay_schedule(0.02, 300)
    rnnlm_jax.train(config, schedule=schedule)
    assert scales == pytest.approx([float(schedule(step)) / 0.01 for step in range(len(scales))])
