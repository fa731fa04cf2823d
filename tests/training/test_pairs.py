"""`model=attention` as users train it, and its use in scoring, rescoring and tuning."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, ModelConfig, RunConfig, SourceConfig, TrainConfig, UserError
from rnnlm_jax.text.pair_dataset import load_pairs
from rnnlm_jax.text.parallel import require_matching
from rnnlm_jax.text.tasks import locate_sources, locate_texts
from tests.helpers import write_files

TEXTS = "data.train=train.y data.valid=dev.y data.source.train=train.x data.source.valid=dev.x"
SMALL = f"model=attention model.hidden=16 {TEXTS}"


def lines_of(path):
    return Path(path).read_text().splitlines()


@pytest.fixture(scope="session")
def pairs_folder(tmp_path_factory, private_cache):
    """The target spells out the source's digits. They are random, so no language model can tell them."""
    folder, generator = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0)
    names = np.array(["zero", "one", "two", "three", "four", "five"])
    for part, count in (("train", 1500), ("dev", 60)):
        digits = [generator.choice(6, generator.integers(1, 7), replace=False) for _ in range(count)]
        (folder / f"{part}.x").write_text("".join(" ".join(map(str, line)) + "\n" for line in digits))
        (folder / f"{part}.y").write_text("".join(" ".join(names[line]) + "\n" for line in digits))
    # The decoder puts the right translation last.
    (folder / "nbest").write_text(
        "".join(
            f"{sentence} ||| {' '.join(names[(line + shift) % 6])} ||| TM0= {shift} ||| {shift / 10}\n"
            for sentence, line in enumerate(digits)
            for shift in (3, 2, 1, 0)
        )
    )
    train_y, dev_y, *sources = (str(folder / name) for name in ("train.y", "dev.y", "train.x", "dev.x"))
    data = DataConfig(train_y, dev_y, source=SourceConfig(*sources))
    rnnlm_jax.train(RunConfig(data, ModelConfig("attention", 32), TrainConfig(max_epochs=15)), folder / "run")
    return folder


@pytest.fixture(autouse=True)
def pairs(pairs_folder):
    shutil.copytree(pairs_folder, ".", dirs_exist_ok=True)


def test_it_learns_to_translate_and_eval_repeats_its_perplexity(command, result_of):
    recorded = result_of("run")["valid"]
    # A language model cannot get below 3.4.
    assert recorded["perplexity"] < 2
    command("eval lm=run text=dev.y source=dev.x per_word=true out=scores")
    assert result_of("scores")["perplexity"] == pytest.approx(recorded["perplexity"], rel=1e-5)
    model = rnnlm_jax.load("run")
    assert isinstance(model, rnnlm_jax.PairScorer)
    by_pair = model.score_pairs(lines_of("dev.x"), lines_of("dev.y"))
    np.testing.assert_allclose(np.loadtxt("scores/sentences.txt"), by_pair, atol=1e-4)
    write_files(new_x="4\n\n2 5")
    command("translate system=run text=new.x beam=3 out=new")
    assert lines_of("new/best.txt") == ["four", "", "two five"]


def test_a_text_in_another_case_is_refused_or_changed(command, result_of):
    write_files(upper_y=Path("dev.y").read_text().upper())
    write_files(upper_nbest=Path("nbest").read_text().upper())
    for line in ("eval text=upper.y", "rescore nbest=upper.nbest"):
        assert "data.match_case=true" in command(f"{line} lm=run source=dev.x", status=2)
    command("eval lm=run text=upper.y source=dev.x data.match_case=true out=scores")
    assert result_of("scores")["perplexity"] == pytest.approx(
        result_of("run")["valid"]["perplexity"], rel=1e-5
    )
    command("rescore nbest=upper.nbest lm=run source=dev.x data.match_case=true out=upper")
    command("rescore nbest=nbest lm=run source=dev.x out=lower")
    assert Path("upper/nbest.txt").read_text().lower() == Path("lower/nbest.txt").read_text().lower()


def test_eval_takes_the_source_from_a_task(command, result_of):
    command("eval lm=run task=demo split=valid data.max_oov=1 out=task")
    data = DataConfig(corpus="demo")
    text, source = locate_texts(data)[1], locate_sources(data)[1]
    command(f"eval lm=run text={text} source={source} data.max_oov=1 out=files")
    assert lines_of("task/sentences.txt") == lines_of("files/sentences.txt")


def test_files_as_users_save_them_give_the_same_figures(result_of):
    source, target = lines_of("dev.x"), lines_of("dev.y")
    write_files(
        odd_x="\ufeff" + "\r\n".join(["", *source]).replace(" ", " \t"),
        odd_y="\n".join(["", *target, "", ""]),
    )
    found = rnnlm_jax.evaluate("run", "odd.y", source="odd.x")
    assert found.perplexity == pytest.approx(result_of("run")["valid"]["perplexity"], rel=1e-5)
    clean, odd = (
        load_pairs(DataConfig("train.y", f"{name}.y", source=SourceConfig("train.x", f"{name}.x")), False)
        for name in ("dev", "odd")
    )
    assert odd.valid.fingerprint() == clean.valid.fingerprint()


def test_tuning_and_rescoring_find_the_right_translations(command, result_of):
    command("tune nbest=nbest lm=run source=dev.x refs=[dev.y] sentences=0:30 out=tuned")
    command("rescore nbest=nbest lm=run source=dev.x refs=[dev.y] sentences=30:60 weights=tuned out=best")
    result = result_of("best")
    assert result["features_added"] == ["AttentionTM0", "Length0"]
    assert result["bleu"] > 80 > 30 > result["bleu_before"]


class Recording:
    name = "Seen"

    def score_pairs(self, sources, hypotheses):
        self.pairs = list(zip(sources, hypotheses, strict=True))
        return range(len(sources))


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("source", [["a", "b@@ c", "d"], ["b@@ c", "d", ""]])
def test_each_hypothesis_gets_its_own_source(first_id, source):
    lines = [
        f"{first_id + id} ||| {text} ||| f= 0 ||| 0" for id, text in [(0, "x"), (2, "y"), (1, "y"), (2, "y")]
    ]
    output = DecoderOutput([lines], sentences=range(first_id + 1, first_id + 3))
    # The empty line at the end is none of the two wanted sentences.
    rnnlm_jax.rescore(output, "out", lms=[scorer := Recording()], source=source)
    assert scorer.pairs == [("d", "y"), ("bc", "y")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rescore nbest=nbest lm=run", "Add source=FILE"),
        (
            "tune nbest=nbest lm=run refs=[dev.y] source=train.x",
            "has 1,500 lines, and nbest has 60 sentences",
        ),
        ("rescore nbest=nbest lm=run source=slipped.x", "does not match nbest"),
        ("tune nbest=nbest lm=run refs=[dev.y] source=dev.y", "has the references"),
        ("eval lm=run text=dev.y", "Add source=FILE"),
        ("eval lm=run text=dev.y source=train.x", "numbers of lines differ"),
        ("eval lm=run text=dev.y source=slipped.x", "does not match"),
        ("rescore nbest=nbest lm=run source=greek.x", "does not know 100%"),
        ("eval lm=run text=dev.y source=greek.x", "does not know 100%"),
        (f"train {SMALL} data.test=long.y data.source.test=long.y", "long.y: the longest sentence"),
        ("sample lm=run", "only pairs"),
        ("mix lms=[run,run] text=dev.y", "only pairs"),
        ("export lm=run", "only pairs"),
        ("ngram data.train=train.y data.source.train=train.x", "reads no source"),
        (f"train {TEXTS}", "only model=attention reads a source"),
        ("train model=lstm model.channel=true", "has no use for it"),
        ("train model=attention data.train=train.y", "Add data.source.train=FILE"),
        ("train model=attention data.train=train.y data.source.train=dev.x", "numbers of lines differ"),
        ("train model=attention data.train=dev.y data.source.train=slipped.x", "does not match"),
        (f"train {SMALL} model.cell=elman", "can be stacked"),
        (f"train {SMALL} model.direction=both", "forward or backward"),
        (f"train {SMALL} train.window=40", "has no use for it"),
        ("train out=run resume=true data.source.valid=slipped.x", "data.valid have changed"),
        ("bench model=attention", "no pairs"),
    ],
)
def test_what_would_give_wrong_figures_is_refused(command, line, message):
    write_files(slipped_x="\n".join(np.roll(lines_of("dev.x"), 1)))
    write_files(greek_x=re.sub(r"\d", "λ", Path("dev.x").read_text()), long_y="one " * 5000)
    assert message in command(line, status=2)


def test_lengths_are_matched_block_by_block_and_bear_a_few_odd_sentences(caplog):
    generator = np.random.default_rng(0)
    source = generator.integers(5, 200, 2000)
    target = (source * generator.uniform(0.7, 1.3, 2000)).astype(int)
    target[:9] = [0, 0, 0, 1, 1, 9000, 9000, 1, 0]
    require_matching("a", "b", [source, target])
    target[-90:] = np.roll(target[-90:], 1)
    with pytest.raises(UserError, match="sentences 1,896 to 2,000"):
        require_matching("a", "b", [source, target])
    require_matching("a", "b", [source, target], 0.1)
    assert "1 of 19 such blocks" in caplog.text


def test_a_model_of_tokens_gets_fairseqs_tokens():
    lines = ["S-0\t1 2", "H-0\t-1.0\tone two", "D-0\t-1.0\tonetwo"]
    folder = rnnlm_jax.rescore(DecoderOutput([lines]), "out", lms=["run"], source=["1 2"]).folder
    (expected,) = rnnlm_jax.load("run").score_pairs(["1 2"], ["one two"])
    assert float(re.findall(r"AttentionTM0=? (\S+)", (folder / "nbest.txt").read_text())[0]) == pytest.approx(
        expected, abs=1e-3
    )


def test_a_stopped_run_resumes_to_the_same_weights(command):
    keys = f"{SMALL} model.channel=true train.schedule=plateau"
    command(f"train {keys} train.max_steps=12 out=whole")
    command(f"train {keys} train.max_steps=5 out=parts")
    command("train out=parts resume=true train.max_steps=12")
    whole, parts = map(rnnlm_jax.load, ("whole", "parts"))
    assert (whole.name, whole.fingerprint()) == ("ChannelTM", parts.fingerprint())


def test_init_goes_on_from_a_trained_model(command, result_of):
    command(f"train init=run {TEXTS} train.max_steps=1 out=more")
    assert result_of("more")["valid"]["perplexity"] == pytest.approx(
        result_of("run")["valid"]["perplexity"], 0.05
    )


def test_a_channel_models_texts_are_swapped_and_held_out_in_pairs():
    data = DataConfig("train.y", source=SourceConfig("train.x"))
    plain, channel = (load_pairs(data, channel) for channel in (False, True))
    assert plain.held_out
    assert list(plain.valid.bitext.source) == list(channel.valid.bitext.target)
    assert not set(plain.valid.bitext.source) & set(plain.train.bitext.source)
    with pytest.raises(UserError, match=r"data\.valid=FILE"):
        load_pairs(DataConfig("train.y", source=SourceConfig("train.x", "dev.x")), False)


def test_raw_text_follows_each_languages_rules():
    write_files(raw_fr="L'homme n'est pas l'ami.\n" * 3, raw_en="The man isn't the friend.\n" * 3)
    source = SourceConfig("raw.fr", "raw.fr", language="fr")
    dataset = load_pairs(DataConfig("raw.en", "raw.en", tokenize="moses", source=source), False)
    words = [dataset.normalizer.joined(next(iter(side)).split()) for side in dataset.train.bitext]
    assert words == ["l' homme n' est pas l' ami .", "the man isn 't the friend ."]
