"""What each writer writes reads back, whatever the words look like."""

from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig

WORDS = [
    *("5,000", "1,2,3", "0", "7", "-1.5", "nan", "W=x", "N=3", "#", "'tis", '"', "\\", "\\1-grams:"),
    *("\\end\\", "H-0", "F=", "{", "(utt_1)", "version:", "\x01", "é", "%s"),
]


def scores(model):
    return next(rnnlm_jax.score(model, [" ".join(WORDS)])).log10_probs


def test_arpa_and_rnnlm_files():
    data = DataConfig([" ".join(WORDS), *WORDS], verbatim=True)
    ngram = rnnlm_jax.train_ngram(data, NgramConfig(2, "witten_bell"), arpa="model.arpa").model
    assert scores(rnnlm_jax.load("model.arpa")) == pytest.approx(scores(ngram), abs=1e-5)
    config = rnnlm_jax.RunConfig(data, rnnlm_jax.ModelConfig(hidden=4), rnnlm_jax.TrainConfig(max_steps=1))
    network = rnnlm_jax.train(config).model
    assert scores(rnnlm_jax.load(rnnlm_jax.export(network))) == pytest.approx(scores(network), abs=1e-4)


@pytest.mark.parametrize("word", WORDS)
def test_graphs_and_lists(word):
    Path("graph").write_text(f"2\n0 1 -1 {word}\n0 1 -2 b\n1 2 -1 a {word}\n")
    expected = f"{word} a {word}\n"
    for graph_format in ("thot", "htk"):
        output = DecoderOutput(graphs="graph")
        first = rnnlm_jax.rescore(output, write_graphs=True, graph_format=graph_format).folder
        for written in (output, DecoderOutput(graphs=first / "graphs"), DecoderOutput([first])):
            assert (rnnlm_jax.rescore(written).folder / "best.txt").read_text() == expected


def test_an_htk_lattice_has_one_word_a_node_and_one_end():
    """HTK's reader refuses any other, and Kaldi's lattices have words on their arcs."""
    Path("kaldi").write_text("utt_1\n0 1 tea 1,2,\n0 1 tee 2,2,\n0 3 dead 0,0,\n1 2 time 1,1,\n1\n2\n")
    output = DecoderOutput(graphs="kaldi")
    folder = rnnlm_jax.rescore(output, write_graphs=True, graph_format="htk").folder
    lines = next((folder / "graphs").iterdir()).read_text().splitlines()
    links = [dict(field.split("=") for field in line.split()) for line in lines if line.startswith("J=")]
    starts, ends = ({link[side] for link in links} for side in "SE")
    assert len({(link["E"], link["W"]) for link in links}) == len(ends)
    assert len(starts - ends) == len(ends - starts) == 1
    assert {link["W"] for link in links} == {"tea", "tee", "time", "!NULL"}
