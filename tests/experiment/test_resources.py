import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import rnnlm_jax
from rnnlm_jax.experiment import resources
from rnnlm_jax.experiment.stages import Stages
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.translation import lexicon
from tests.experiment.helpers import TEXTS, config_of, write_texts
from tests.slow_translation import bitext_of


def test_a_run_that_cannot_fit_is_refused_before_its_first_stage(command, monkeypatch):
    write_texts(Path())
    line = shlex.join(["experiment", *TEXTS, "orders=[2]", "out=run"])
    monkeypatch.setattr(resources, "free_memory", lambda: 10**9)
    assert "The stage network-2 needs about" in command(f"{line} model.maxent_size=200000000", 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "GB of disk in" in command(line, 2) and not Path("run").exists()


def test_finished_stages_need_nothing(finished, monkeypatch, result_of):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    config = config_of(finished / "run")
    estimates = resources.check_resources(config, read_texts(config), Stages(finished / "run"))
    assert estimates == result_of(finished / "run")["estimates"] and len(estimates) > 10


def test_the_lexicon_is_estimated_from_a_sample(real_data, monkeypatch):
    monkeypatch.setattr(lexicon, "_SAMPLE_PAIRS", 2000)
    texts = [(real_data / f"moses-en-sw/train.{language}").read_text() for language in ("en", "sw")]
    bitext = bitext_of([list(map(str.split, pair)) for pair in zip(*map(str.splitlines, texts), strict=True)])
    assert lexicon.estimate_slots(bitext) == pytest.approx(len(lexicon.make_lexicon(bitext).slots), rel=0.25)


def test_europarl_is_translated_into_the_language_of_its_networks():
    config, alone = rnnlm_jax.experiment_config("europarl"), rnnlm_jax.run_config("europarl")
    assert config.languages == ["fr", "en"] and config.data == alone.data
    assert config.model == replace(alone.model, learn_classes=True, class_cost=0.0)
