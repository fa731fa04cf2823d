from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig, SearchConfig
from rnnlm_jax.cli.main import main
from rnnlm_jax.hypotheses.formats.graph_reader import read_graphs
from rnnlm_jax.hypotheses.reader import HypothesisReader
from tests.helpers import floored_scores
from tests.stored import STORED

UNBOUNDED = SearchConfig(None, None, None, None)


def write_graphs(count, states, extra_arcs, words):
    """With empty arcs, long ones, dead ends and two final states. Returns each one's arcs."""
    generator, graphs = np.random.default_rng(states), []
    Path("graphs").mkdir()
    for number in range(count):
        pairs = [
            (0, 1),
            (1, states - 1),
            *(sorted(generator.choice(states + 1, 2, replace=False)) for _ in range(extra_arcs)),
        ]
        graphs.append(
            [
                (s, t, generator.normal(), generator.choice(words, generator.integers(4)).tolist())
                for s, t in pairs
            ]
        )
        lines = (f"{s} {t} {score} {' '.join(phrase)}\n" for s, t, score, phrase in graphs[-1])
        Path(f"graphs/{number}.wg").write_text(f"{states - 2} {states - 1}\n" + "".join(lines))
    return graphs


def paths_of(arcs, finals, state=0):
    if state in finals:
        yield [], 0
    for source, target, score, words in arcs:
        if source == state:
            yield from ((words + rest, score + later) for rest, later in paths_of(arcs, finals, target))


def hypotheses_in(output):
    return [
        (entry.sentence, entry.text, entry.total)
        for entry in HypothesisReader(DecoderOutput([output])).lists()
    ]


@pytest.fixture
def models(trained, texts):
    def ngram(order):
        return rnnlm_jax.train_ngram(
            DataConfig(str(texts / "train"), lowercase=True),
            NgramConfig(order, "witten_bell"),
            f"ngram{order}",
        ).folder

    mixture = rnnlm_jax.mix(
        [trained.folder, ngram(3), ngram(1)], None, "mixture", weights=[0.5, 0.3, 0.2]
    ).folder
    return {"RNNLM0": trained.folder, "NgramLM0": "ngram3", "MixLM0": mixture, "BackLM0": STORED / "v2_gru"}


@pytest.mark.parametrize("names", ["NgramLM0", "MixLM0", "RNNLM0 BackLM0"])
def test_without_bounds_it_equals_exhaustive_rescoring(names, models):
    graphs = write_graphs(20, 7, 14, ["w1", "w2", "W10", "w17", "a", "room", "<unk>"])
    lms = [models[name] for name in names.split()]
    Path("weights").write_text("total 0.5\nLength0 2\n" + "".join(f"{name} 0.7\n" for name in names.split()))
    output = DecoderOutput(graphs="graphs", size=5)
    options = {"search": UNBOUNDED, "write_graphs": True, "text_options": rnnlm_jax.TextOptions(max_oov=1)}
    rnnlm_jax.rescore(output, "out", lms=lms, weights="weights", **options)
    rnnlm_jax.rescore(DecoderOutput(graphs="out/graphs", size=5), "again")
    expected, opened = [], list(map(rnnlm_jax.load, lms))
    for number, arcs in enumerate(graphs):
        best = {}
        for words, score in paths_of(arcs, (5, 6)):
            best[" ".join(words)] = max(best.get(" ".join(words), -np.inf), 0.5 * score + 2 * len(words))
        for model in opened:
            best = {text: best[text] + 0.7 * score for text, score in floored_scores(model, best).items()}
        expected += [
            (number, text, pytest.approx(best[text], abs=1e-3))
            for text in sorted(best, key=best.get, reverse=True)[:5]
        ]
    assert hypotheses_in("out") == expected == hypotheses_in("again")


def test_an_ngrams_own_history_loses_nothing_and_the_bounds_hold(models):
    write_graphs(1, 40, 400, ["w1", "w2", "w10", "w17", "w3"])
    Path("weights").write_text("total 1\nLength0 1.5\nNgramLM0 1")

    def searched(name, *bounds):
        output = DecoderOutput(graphs="graphs")
        rnnlm_jax.rescore(
            output, name, lms=["ngram3"], weights="weights", search=SearchConfig(*bounds), write_graphs=True
        )
        ((_, _, total),) = hypotheses_in(name)
        ((_, graph),) = read_graphs(f"{name}/graphs", "utf-8")
        # The written graph's best path has the exact score, however much was merged.
        rnnlm_jax.rescore(DecoderOutput(graphs=f"{name}/graphs", size=1), "again")
        assert hypotheses_in("again")[0][2] == pytest.approx(total, abs=1e-3)
        return total, len({arc.target for arc in graph.arcs})

    best, states = searched("exact", 2, None, None, None)
    assert searched("longer", 3, None, None, None)[0] == best and states > 400
    for name, bounds, most in (
        ("beam", (2, 2, None, None), 82),
        ("width", (2, None, 0, None), 42),
        ("states", (2, None, None, 50), 50),
    ):
        total, kept = searched(name, *bounds)
        assert total <= best and kept <= most


def test_an_empty_graph_and_a_model_of_both_sides(caplog):
    Path("graphs").mkdir()
    Path("graphs/0.wg").write_text("0\n")
    Path("graphs/1.wg").write_text("2\n0 1 0 a\n1 2 0 room\n0 2 1 room a room a\n")
    Path("weights").write_text("total 1\nBackLM0 0.01\nBiLM0 1")
    lms = [STORED / "v2_gru", STORED / "v2_lstm"]
    output = DecoderOutput(graphs="graphs")
    rnnlm_jax.rescore(output, "out", lms=lms, weights="weights", search=SearchConfig(), write_graphs=True)
    rnnlm_jax.rescore(output, "list", lms=lms, weights="weights")
    assert hypotheses_in("out") == hypotheses_in("list") and "each graph's 200 best" in caplog.text
    assert Path("out/best.txt").read_text() == "\na room\n"


def test_a_real_lattice_scores_no_worse_than_its_list(real_data, result_of):
    Path("weights").write_text("total 1\nRNNLM0 15")
    keys = [
        f"graphs={real_data}/lattices",
        f"lm={real_data}/rnnlm-model/model",
        "weights=weights",
        "sentences=0:2",
    ]
    assert (
        main("rescore", [*keys, "out=list"]) == main("rescore", [*keys, "out=whole", "whole_graph=true"]) == 0
    )
    listed, whole = hypotheses_in("list"), hypotheses_in("whole")
    assert len(whole) == 2
    assert all(total >= max(row[2] for row in listed if row[0] == number) for number, _, total in whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("whole_graph=true", "needs graphs=, lm= and weights="),
        ("search.beam=3", "without whole_graph=true"),
        ("whole_graph=true search.history=0", "search.history=0"),
    ],
)
def test_mistakes(arguments, message, capsys):
    assert main("rescore", ["graphs=graphs", "lm=model", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
