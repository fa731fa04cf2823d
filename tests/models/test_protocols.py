"""Users' own models and scorers, and searches over the public protocol."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DecoderOutput, IncrementalModel, SearchConfig, UserError
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.models.loading import as_model
from tests.helpers import small_config, write_files
from tests.stored import STORED

MANUAL = Path(__file__).parents[2] / "docs/python.md"
LIST = "0 ||| w1 w3 ||| F= 0 ||| -1\n0 ||| w1 w10 new ||| F= 0 ||| -2\n0 |||  ||| F= 0 ||| -3\n"


class Borrowed:
    """A user's model that has only the public protocol, and a state that is no array."""

    def __init__(self, model):
        self._model, self.vocabulary, self.normalizer = model, model.vocabulary, model.normalizer
        self.log10_probs = model.log10_probs

    def start(self, batch):
        return {"inner": self._model.start(batch)}

    def advance(self, state, words):
        inner, log10_probs = self._model.advance(state["inner"], words)
        return {"inner": inner}, log10_probs

    def select(self, state, rows):
        return {"inner": self._model.select(state["inner"], rows)}


class Shortest:
    name = "my scorer"

    def score(self, sentences):
        return [-len(sentence) for sentence in sentences]


@pytest.fixture
def models(trained, texts):
    ngram = rnnlm_jax.train_ngram(small_config(texts).data, rnnlm_jax.NgramConfig(4), "ngram").model
    mixture = rnnlm_jax.mix([trained.model, ngram], texts / "valid", "mixture").model
    with_users = rnnlm_jax.mix([Borrowed(trained.model), ngram], texts / "valid", "figures").model
    return {"network": trained.model, "ngram": ngram, "mixture": mixture, "with a user's": with_users}


def test_the_manuals_beam_search_gives_the_scores_of_score(models):
    (code,) = re.findall(
        r"```python\n(import numpy as np\n\n\ndef beam_search.*?)```", MANUAL.read_text(), re.DOTALL
    )
    exec(code, namespace := {})
    for model in models.values():
        assert isinstance(model, rnnlm_jax.LanguageModel)
        totals, sentences = zip(*namespace["beam_search"](model, beam=5, max_words=6), strict=True)
        assert len(set(sentences)) > 3 and max(map(len, sentences)) > 5
        assert totals == pytest.approx(
            [one.log10_prob for one in rnnlm_jax.score(model, sentences)], abs=1e-4
        )


def test_every_override_gives_what_the_base_class_derives(models):
    ids = np.array([3, 5, -1, 2, 0, 3, 5, 7, 0, 0])
    words, parents, _ = prefix_tree(ids, np.array([5, 4, 1]))
    for model in (*models.values(), as_model(Borrowed(models["network"]))):
        state = model.select(model.sentence_start(), np.zeros(3, int))
        for way in (
            lambda kind, model=model: next(kind.log10_probs(model, [ids])),
            lambda kind, model=model: kind.log10_probs_in_tree(model, words, parents),
            lambda kind, model=model, state=state: kind.advance(model, state, np.array([3, -1, 0]))[1],
        ):
            np.testing.assert_allclose(way(type(model)), way(IncrementalModel), atol=1e-5)


def test_a_model_serves_wherever_its_path_does(trained, models, texts):
    write_files(list=LIST, graph="2\n0 1 -1 w1\n0 1 -1 w2\n1 2 -1 w3\n1 2 -1 w10\n", weights="total 1\n")
    written = []
    for number, lm in enumerate((trained.folder, trained.model, Borrowed(trained.model))):
        rnnlm_jax.rescore(DecoderOutput(["list"]), f"{number}", lms=[lm])
        (name,) = re.findall(r"\w+LM0", Path(f"{number}/nbest.txt").read_text())[:1]
        write_files(weights=f"total 1\n{name} 1\n")
        graphs = DecoderOutput(graphs="graph")
        rnnlm_jax.rescore(graphs, f"g{number}", lms=[lm], weights="weights", search=SearchConfig())
        written.append([Path(f"{out}{number}/nbest.txt").read_text().replace(name, "") for out in ("", "g")])
    assert written[0] == written[1] == written[2]
    assert rnnlm_jax.load("mixture").fingerprint() == models["mixture"].fingerprint()
    assert not Path("figures/mixture.json").exists()
    assert rnnlm_jax.export(trained.model).read_bytes() == rnnlm_jax.export(trained.folder).read_bytes()
    config = rnnlm_jax.RunConfig(
        small_config(texts).data, train=rnnlm_jax.TrainConfig(max_steps=1), init=trained.model
    )
    assert rnnlm_jax.train(config).valid.perplexity == pytest.approx(trained.valid.perplexity, rel=0.1)
    system, lm = STORED / "experiment_v1", STORED / "experiment_v1/stages/network-3"
    sentence = (system / "source.txt").read_text().splitlines()[0]
    network = rnnlm_jax.load(lm)
    # A model of the experiment's own gets the weights that were tuned with it, and is known by its path.
    for kinds in ((lm, network), (network.with_weights(network.weights), Borrowed(network))):
        assert len({rnnlm_jax.Translator(system, one).translate(sentence) for one in kinds}) == 1


def test_a_sentence_scorer_from_outside_is_tuned_and_rescores():
    write_files(list=LIST, ref="w1 w10 new\n", graph="1\n0 1 -1 a\n")
    output, config = DecoderOutput(["list"]), rnnlm_jax.TuneConfig("wer", fixed=["Length0"])
    tuned = rnnlm_jax.tune(output, ["ref"], "tuned", lms=[Shortest()], config=config)
    assert (tuned.tuned, tuned.objective) == (["my-scorer0"], 0)
    rnnlm_jax.rescore(output, "out", lms=[Shortest()], weights="tuned")
    assert Path("out/best.txt").read_text() == "w1 w10 new\n"
    with pytest.raises(UserError, match="only whole sentences"):
        rnnlm_jax.rescore(
            DecoderOutput(graphs="graph"), lms=[Shortest()], weights="tuned", search=SearchConfig()
        )
    broken = Shortest()
    broken.score = lambda sentences: [0.0, float("nan"), 0.0]
    with pytest.raises(UserError, match="2 finite scores for 3"):
        rnnlm_jax.rescore(output, lms=[broken])


def test_loading_leaves_jaxs_settings_alone():
    program = "import jax, rnnlm_jax, sys; before = dict(jax.config.values); rnnlm_jax.load(sys.argv[1])\n"
    program += "assert all(jax.config.values[key] == value for key, value in before.items())"
    subprocess.run([sys.executable, "-c", program, STORED / "v1"], check=True)
