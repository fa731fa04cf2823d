import gzip
import json
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError
from rnnlm_jax.cli.main import main
from rnnlm_jax.models.drawing import draw_text
from rnnlm_jax.models.loading import as_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.ngram import pruning
from rnnlm_jax.ngram.config import SMOOTHINGS
from tests import slow_back_off
from tests.helpers import (
    bigram_arpa,
    make_network,
    random_model,
    random_weights,
    snapshot,
    write_files,
    zipf_text,
)
from tests.slow_ngrams import arpa_entries, arpa_log10_prob

LINES = [*zipf_text(30, 9).splitlines(), "w1 zebra w10", "w1 x1 w10 x10", ""]


def built(name, text, order=3, smoothing="witten_bell", **data):
    write_files(**{f"{name}_txt": text})
    config = DataConfig(f"{name}.txt", **data)
    return rnnlm_jax.train_ngram(config, NgramConfig(order, smoothing), name, arpa=f"{name}.arpa").model


def exported(lm, file="exported.arpa", **options):
    return arpa_entries(rnnlm_jax.export(lm, "out", file=file, overwrite=True, **options).read_text())


def scores(model, lines=LINES):
    return [value for scored in rnnlm_jax.score(model, lines) for value in scored.log10_probs]


def slow_scores(entries, lines=LINES):
    sentences = ([word if (word,) in entries else "<unk>" for word in line.split()] for line in lines)
    marked = (("<s>", *words, "</s>") for words in sentences)
    return [arpa_log10_prob(entries, words[:end]) for words in marked for end in range(2, len(words) + 1)]


def assert_normalised(entries, tolerance=1e-5):
    for context in [ngram for ngram in entries if ngram[-1] != "</s>"][:: len(entries) // 60 + 1]:
        assert sum(slow_back_off.distribution(entries, context).values()) == pytest.approx(1, abs=tolerance)


def assert_kenlm_agrees(file="exported.arpa"):
    kenlm = pytest.importorskip("kenlm")
    model = kenlm.Model(file)
    theirs = [value for line in LINES for value, _, _ in model.full_scores(line)]
    assert theirs == pytest.approx(scores(rnnlm_jax.load(file)), abs=1e-4)


def thinned(file, seed):
    """Drop random n-grams from the middle orders, so that prefixes and suffixes are missing."""
    generator = np.random.default_rng(seed)
    entries = arpa_entries(Path(file).read_text())
    top = max(map(len, entries))
    entries = {
        ngram: row for ngram, row in entries.items() if len(ngram) in (1, top) or generator.random() < 0.4
    }
    sizes = Counter(map(len, entries))
    text = "\\data\\\n" + "".join(f"ngram {order}={sizes[order]}\n" for order in range(1, top + 1))
    for order in range(1, top + 1):
        rows = [(" ".join(ngram), *row) for ngram, row in entries.items() if len(ngram) == order]
        text += f"\\{order}-grams:\n" + "".join(
            f"{prob} {words} {backoff}\n" for words, prob, backoff in rows
        )
    Path(file).write_text(text + "\\end\\\n")
    return entries


@pytest.mark.parametrize(("smoothing", "order"), [*product(SMOOTHINGS, [3]), ("witten_bell", 1)])
def test_an_ngram_model_is_written_as_it_is_and_stays_a_distribution_when_pruned(smoothing, order, result_of):
    model = built("lm", zipf_text(60, 0), order, smoothing)
    assert exported("lm") == arpa_entries(Path("lm.arpa").read_text())
    assert result_of("out")["ngrams"] == list(model.trie.sizes)
    entries = exported("lm.arpa", prune=1e-3)
    assert order == 1 or len(entries) < sum(model.trie.sizes)
    assert_normalised(entries)
    assert_kenlm_agrees()


def test_every_context_has_a_backoff_for_srilm():
    write_files(lm_arpa=bigram_arpa("a", "b").replace("a\t-0.4", "a"))
    assert "\ta\t0\n" in rnnlm_jax.export("lm.arpa", format="arpa").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_missing_prefixes_and_suffixes_change_no_score(seed):
    built("lm", zipf_text(60, seed), 5)
    original = thinned("lm.arpa", seed)
    entries = exported("lm.arpa")
    assert all(ngram[:-1] in entries for ngram in entries if ngram[1:]) and len(entries) > len(original)
    assert slow_scores(entries) == pytest.approx(np.minimum(slow_scores(original), 0), abs=1e-5)
    assert_kenlm_agrees()


@pytest.mark.parametrize(
    ("seed", "order", "smoothing", "threshold"),
    [(0, 2, "witten_bell", 1e-3), (1, 3, "kneser_ney_backoff", 3e-4), (2, 5, "modified_kneser_ney", 1e-4)],
)
def test_pruning_matches_its_slow_twin(seed, order, smoothing, threshold, monkeypatch):
    monkeypatch.setattr(pruning, "_BLOCK_NGRAMS", 7)
    text = zipf_text(40, seed)
    built("lm", text, order, smoothing)
    original = arpa_entries(Path("lm.arpa").read_text())
    expected = slow_back_off.prune(original, threshold)
    entries = exported("lm", prune=threshold)
    assert {len(ngram) for ngram in expected} == set(range(1, order + 1)) and len(expected) < len(original)
    assert expected.keys() <= entries.keys()
    assert entries.keys() - expected.keys() <= {ngram[start:] for ngram in expected for start in range(order)}
    lines = [*LINES, *text.splitlines()]
    assert scores(rnnlm_jax.load("exported.arpa"), lines) == pytest.approx(
        slow_scores(expected, lines), abs=1e-4
    )


def test_pruning_to_a_size_finds_the_lowest_threshold_that_fits(result_of):
    sizes = built("lm", zipf_text(80, 0), 5, "modified_kneser_ney").trie.sizes
    for size in (sizes[0], sizes[0] + 1, 150, 400, 900, sum(sizes) - 1, sum(sizes), 10**9):
        entries = exported("lm", max_ngrams=size)
        result = result_of("out")
        assert 0.9 * min(size, sum(sizes)) <= len(entries) == sum(result["ngrams"]) <= size
        assert_kenlm_agrees()
        assert exported("lm", prune=result["prune"]) == entries
        assert (size >= sum(sizes)) == (result["prune"] == 0)
        assert size >= sum(sizes) or len(exported("lm", prune=result["prune"] * (1 - 1e-9))) > size


def test_unk_stays_a_word_however_hard_the_pruning():
    model = built("lm", zipf_text(80, 0), min_count=3)
    exported(model, prune=1.0)
    assert sorted(rnnlm_jax.load("exported.arpa").vocabulary.words) == sorted(model.vocabulary.words)
    assert "<unk>" in model.vocabulary


@pytest.mark.parametrize("min_counts", [(1, 1, 1), (3, 1, 2), (3, 2, 2)])
def test_a_merged_model_lists_the_probabilities_of_its_mixture(min_counts):
    texts = zipf_text(30, 0), zipf_text(20, 1).replace("w1", "x1"), zipf_text(25, 2)
    for name, text, order, min_count in zip("abc", texts, (2, 4, 1), min_counts, strict=True):
        built(name, text, order, min_count=min_count)
    exported("b", "b.arpa", prune=1e-3)
    rnnlm_jax.mix(["a", "b.arpa"], out="inner", weights=[0.4, 0.6])
    mixture = rnnlm_jax.load(rnnlm_jax.mix(["c", "inner"], out="outer", weights=[0.1, 0.9]).folder)
    entries = exported("outer")
    listed = {ngram for name in "abc" for ngram in arpa_entries(Path(f"{name}.arpa").read_text())}
    assert listed <= entries.keys() and len(entries) < 1.05 * len(listed)
    for ngram in listed - {("<s>",)}:
        *context, word = mixture.vocabulary.encode(word.replace("<s>", "</s>") for word in ngram)
        state = mixture.start(1)
        for earlier in context:
            state = mixture.extend(state, np.array([earlier]))
        (expected,) = mixture.log10_probs_after(state, np.array([0]), np.array([word]))
        assert entries[ngram][0] == pytest.approx(expected, abs=1e-5), ngram
    expected_entries = slow_back_off.with_backoffs({ngram: entries[ngram][0] for ngram in listed})
    assert slow_scores(entries) == pytest.approx(slow_scores(expected_entries), abs=1e-4)
    assert_normalised(entries)
    assert_kenlm_agrees()


# From SRILM 1.7.3, on the two files that the test writes:
# ngram -order 4 -unk -lm a.arpa [-mix-lm b.arpa -lambda 0.7] -prune THRESHOLD -write-lm OUT -ppl test
@pytest.mark.parametrize(
    ("lm", "threshold", "ngrams", "perplexity"),
    [
        ("a", 1e-05, [43, 421, 827, 564], 10.05919),
        ("a", 0.0001, [43, 336, 261, 113], 9.896381),
        ("mixed", 0, [54, 609, 1394, 1191], 10.18446),
        ("mixed", 0.0001, [54, 329, 147, 46], 10.17516),
    ],
)
def test_merging_and_pruning_give_srilms_figures(lm, threshold, ngrams, perplexity, result_of):
    built("a", zipf_text(300, 0), 4, "modified_kneser_ney")
    built("b", zipf_text(200, 1).replace("w2", "x2"), 3, "good_turing")
    rnnlm_jax.mix(["a", "b"], out="mixed", weights=[0.7, 0.3])
    exported(lm, prune=threshold, text=zipf_text(100, 2).splitlines())
    assert result_of("out")["ngrams"] == ngrams
    assert result_of("out")["exported"]["perplexity_with_oov"] == pytest.approx(perplexity, rel=1e-5)


class OpaqueModel:
    """A user's model, whose state is the whole history. Each sentence is likelier to end the longer it is."""

    vocabulary = rnnlm_jax.Vocabulary(["</s>", "a", "b"], [1, 1, 1])
    normalizer = rnnlm_jax.Normalizer()

    def start(self, batch):
        return [0] * batch

    def select(self, state, rows):
        return [state[row] for row in rows]

    def advance(self, state, words):
        going_on = 0.5 ** np.add(state, 1)[:, None]
        return [read + 1 for read in state], np.log10(np.hstack([1 - going_on, going_on * [0.75, 0.25]]))

    def log10_probs(self, blocks):
        return rnnlm_jax.IncrementalModel.log10_probs(as_model(self), blocks)


@pytest.mark.parametrize("kind", ["classes", "maxent", "opaque"])
def test_drawn_words_have_the_models_probabilities(kind):
    network = make_network((1, 3, 1, 4), **({"maxent_size": 1000} if kind == "maxent" else {}))
    model = NeuralModel(network, rnnlm_jax.Normalizer(), random_weights(network))
    model = as_model(OpaqueModel()) if kind == "opaque" else model
    ids = draw_text(model, 5_000 if kind == "opaque" else 60_000, np.random.default_rng(0))
    starts = np.flatnonzero(np.roll(ids, 1) == 0)
    assert ids[-1] == 0 and len(starts) > 1000
    state, log10_probs = model.advance(model.start(1), np.array([0]))
    for position in range(2):
        counts = np.bincount(ids[starts + position], minlength=len(model.vocabulary))
        expected = len(starts) * 10 ** log10_probs[0]
        assert (abs(counts - expected) < 4 * np.sqrt(expected) + 2).all()
        word = 1 + counts[1:].argmax()
        starts = starts[ids[starts + position] == word]
        state, log10_probs = model.advance(state, np.array([word]))


def test_a_network_is_approximated_with_its_whole_vocabulary(trained, texts, command, result_of):
    line = f"export lm={trained.folder} format=arpa order=3 text={texts / 'test'}"
    printed = command(f"{line} sample_words=100000 out=large")
    result, model = result_of("large"), rnnlm_jax.load("large/model.arpa")
    assert 100_000 <= result["sampled_words"] < 120_000 and len(result["ngrams"]) == 3
    assert result["original"]["perplexity"] == pytest.approx(trained.test.perplexity)
    assert result["exported"] == pytest.approx(rnnlm_jax.evaluate(model, texts / "test").as_dict())
    assert result["exported"]["perplexity"] == pytest.approx(trained.test.perplexity, rel=0.05)
    assert "ngram.smoothing" not in printed
    assert all(f"{result[name]['perplexity']:.3f}" in printed for name in ("original", "exported"))
    few = [exported(trained.model, sample_words=10, seed=seed) for seed in (1, 1, 2)]
    assert few[0] == few[1] != few[2]
    assert set(slow_back_off.words_of(few[0])) == {"<unk>", *trained.model.vocabulary.words}
    assert_normalised(few[0])
    assert_kenlm_agrees()


def test_only_the_networks_of_a_mixture_are_sampled(trained):
    built("lm", zipf_text(30, 0).replace("w1", "x1"), 4)
    exported(trained.folder, "network.arpa", order=2, sample_words=2000)
    rnnlm_jax.mix([trained.folder, "lm"], out="mixed", weights=[0.3, 0.7])
    rnnlm_jax.mix(["network.arpa", "lm"], out="by_steps", weights=[0.3, 0.7])
    at_once = exported("mixed", order=2, sample_words=2000)
    assert slow_scores(at_once) == pytest.approx(slow_scores(exported("by_steps")), abs=1e-4)


def test_a_backward_network_gives_a_forward_file():
    model = random_model("a b", direction="backward")
    exported(model, order=5, sample_words=400_000)
    lines = ["a b", "b a"]
    expected, actual = (
        [entry.log10_prob for entry in rnnlm_jax.score(one, lines)]
        for one in (model, rnnlm_jax.load("exported.arpa"))
    )
    assert abs(expected[0] - expected[1]) > 0.25 and actual == pytest.approx(expected, abs=0.1)


def test_what_arpa_cannot_hold_is_refused():
    with pytest.raises(UserError, match="is bidirectional"):
        exported(random_model("a b", direction="both"))
    with pytest.raises(UserError, match="has the word '<s>'"):
        exported(random_model("a <s>"))
    assert not snapshot()


def test_standard_output_gets_the_model_or_else_the_result(capfd):
    write_files(lm_arpa=bigram_arpa("a", "b"))
    before = snapshot()
    assert main("export", ["lm=lm.arpa", "format=arpa", "out=-"]) == 0
    text, summary = capfd.readouterr()
    assert arpa_entries(text) == arpa_entries(bigram_arpa("a", "b")) and text.endswith("\\end\\\n")
    assert "5 / 3" in summary and snapshot() == before
    assert main("export", ["lm=lm.arpa", "format=arpa", "file=copy.gz", "out=-"]) == 0
    assert json.loads(capfd.readouterr().out)["ngrams"] == [5, 3]
    assert gzip.decompress(Path("copy.gz").read_bytes()).decode() == text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("format=srilm", "rnnlm, arpa, onnx or safetensors"),
        ("format=rnnlm", "Add format=arpa"),
        ("format=rnnlm prune=1e-7", "given with format=arpa"),
        ("binary=true", "build_binary"),
        ("prune=-1", "at least 0"),
        ("prune=nan", "at least 0"),
        ("prune=1e-7 max_ngrams=9", "finds the threshold"),
        ("max_ngrams=4", "at least 5, since every word stays"),
        ("order=2", "no network to sample from"),
        ("text=absent", "does not exist"),
        ("text=empty", "holds no words"),
        ("file=-", "only out=- means standard output"),
        ("file=lm.arpa", "is an input"),
        ("file=text", "is no ARPA file"),
        ("file=outer/mixture.json", "is no ARPA file"),
        ("out=outer", "holds a mixture"),
        ("lm=outer file=lm.arpa", "is an input"),
        ("lm=outer out=earlier", "is an input"),
        ("lm=earlier/model.arpa prune=1 out=earlier", "is an input"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(keys, message, command):
    write_files(lm_arpa=bigram_arpa("a", "b"), text="a b\n", empty="\n")
    earlier = rnnlm_jax.export("lm.arpa", "earlier", format="arpa")
    rnnlm_jax.mix(["lm.arpa", earlier], out="inner", weights=[0.5, 0.5])
    rnnlm_jax.mix(["inner", "inner"], out="outer", weights=[0.5, 0.5])
    before = snapshot()
    given = dict(key.split("=") for key in f"lm=lm.arpa format=arpa {keys}".split())
    assert message in command("export " + " ".join(map("=".join, given.items())), 2)
    assert snapshot() == before


def test_a_later_export_to_another_file_leaves_the_earlier_one():
    write_files(lm_arpa=bigram_arpa("a", "b"))
    first = rnnlm_jax.export("lm.arpa", "out", format="arpa")
    assert len(exported("lm.arpa", prune=1)) < len(arpa_entries(first.read_text()))
