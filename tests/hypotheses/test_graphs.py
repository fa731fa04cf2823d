import math
from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax import DecoderOutput, UserError, rescore
from rnnlm_jax.hypotheses.reader import HypothesisReader

# A graph with the seven paths that Peris's thesis (2014) lists in §3.1.1.
THESIS = [
    (0, 1, "The", 0.8), (0, 2, "A", 0.2), (1, 3, "male", 0.2), (1, 4, "man", 0.7), (2, 4, "man", 0.7),
    (2, 5, "kid", 0.1), (3, 6, "walks", 0.1), (4, 6, "walks", 0.1), (4, 7, "runs", 0.7), (5, 7, "runs", 0.7),
    (5, 8, "jogs", 0.2),
]  # fmt: skip
PATHS = {
    "The man runs": 0.392, "A man runs": 0.098, "The man walks": 0.056, "The male walks": 0.016,
    "A kid runs": 0.014, "A man walks": 0.014, "A kid jogs": 0.004,
}  # fmt: skip


def drawn(text=None, path="graph", size=200, **options):
    if text is not None:
        Path(path).write_text(text, newline="")
    rescore(DecoderOutput(graphs=path, size=size), "out", **options)
    return list(HypothesisReader(DecoderOutput(["out"])).lists())


def moses_line(index, source, target, word, p):
    head = f"3 hyp={100 + index} stack={1 + (target > 2) + (target > 5)} back={source} score=0"
    forward = -1 if target > 5 else 9
    return f"{head} transition={math.log(p)} recombined={target} forward={forward} fscore=0 covered=0-0"


@pytest.mark.parametrize(
    "text",
    [
        "6 7 8\n" + "".join(f"{s} {t} {math.log(p)} {w}\n" for s, t, w, p in reversed(THESIS)),
        "# lmw 1\n6 7 8\n" + "".join(f"{s} {t} {math.log(p):e} ||| 1 ||| {w}\n" for s, t, w, p in THESIS),
        "3 hyp=0 stack=0\n"
        + "".join(f"{moses_line(i, *arc)} out={arc[2]}\n" for i, arc in enumerate(THESIS)),
        "3 hyp=0 stack=0 forward=1 fscore=0\n"
        + "".join(
            f'{moses_line(i, *a)} scores="core=(1,2) x=1" out="el|{a[2]}"\n' for i, a in enumerate(THESIS)
        ),
        "VERSION=1.0\nbase=0\nN=9 L=11\n"
        + "".join(f"J=0 S={s} E={t} W={w} l={p}\n" for s, t, w, p in THESIS),
        "# note\nV=1 base=10 lmscale=2\n"
        + "".join(f"I={t} W={w}\nJ=1 S={s} E={t} a=0 l={math.log10(p) / 2}\n" for s, t, w, p in THESIS),
    ],
    ids=["thot", "thot with components", "moses", "moses extended", "htk links", "htk nodes"],
)
def test_the_thesis_graph_in_each_format(text):
    for variant in (text, "\ufeff\r\n" + text.replace(" ", " \t").replace("\n", "\r\n\r\n").rstrip()):
        found = drawn(variant)
        assert {h.text: math.exp(h.total) for h in found} == pytest.approx(PATHS, rel=1e-5) and len(
            found
        ) == 7
    drawn(write_graphs=True)
    again = drawn(path="out/graphs")
    assert {h.text: h.total for h in again} == pytest.approx({h.text: h.total for h in found})
    assert again[0].text == "The man runs"
    assert all(again[0].features[name] == pytest.approx(values) for name, values in found[0].features.items())


def test_random_graphs_equal_brute_force():
    generator = np.random.default_rng(0)
    Path("weights").write_text("total 0.5\na 1\nb -2\nLength0 0.25")
    for _ in range(60):
        states = [0, *generator.permutation(50)[:6] + 1]
        pairs = [(0, 3), (3, 6), *(sorted(generator.choice(7, 2, replace=False)) for _ in range(14))]
        arcs = [
            (
                states[s],
                states[t],
                [*generator.choice([*"xy"], generator.integers(3))],
                *generator.integers(-3, 4, 3),
            )
            for s, t in pairs
        ]
        finals, best, waiting = [states[4], states[6]], {}, [(0, [], 0.0)]
        while waiting:
            state, words, score = waiting.pop()
            if state in finals:
                best[" ".join(words)] = max(best.get(" ".join(words), -math.inf), score)
            waiting += [
                (t, words + w, score + v / 2 + a - 2 * b + len(w) / 4)
                for s, t, w, v, a, b in arcs
                if s == state
            ]
        lines = "".join(f"{s} {t} {v} ||| {a} {b} ||| {' '.join(w)}\n" for s, t, w, v, a, b in arcs)
        found = drawn(f"# a 1 , b 1\n{finals[0]} {finals[1]}\n{lines}", size=12, weights="weights")
        assert [h.total for h in found] == sorted(best.values(), reverse=True)[:12]
        assert len({h.text for h in found}) == len(found) and all(best[h.text] == h.total for h in found)


def test_the_first_pass_is_the_decoders_best_though_the_weights_do_not_draw_it():
    Path("weights").write_text("total -1")
    assert [h.text for h in drawn("1\n0 1 -1 good\n0 1 -2 bad", size=1, weights="weights")] == ["bad"]
    assert Path("out/first.txt").read_text() == "good\n"


def test_ties_and_repeats_among_countless_paths_cost_nothing():
    arcs = "".join(f"{s} {s + 1} -0.1 {word}\n" for s in range(300) for word in ("a", "a", "b"))
    assert len({h.text for h in drawn(f"300\n{arcs}", size=20)}) == 20


def test_a_folder_goes_by_numbers_and_an_empty_graph_is_an_empty_translation(caplog):
    Path("graphs").mkdir()
    for name, text in {
        "s10.wg": "1\n0 1 0 ten",
        "s9.wg": "1\n0 1 0 nine",
        "s9.idx": "x",
        "s11.wg": "# a 1\n\n",
    }.items():
        Path("graphs", name).write_text(text)
    assert [(h.sentence, h.text) for h in drawn(path="graphs")] == [(0, "nine"), (1, "ten"), (2, "")]
    assert "s11.wg has no arcs" in caplog.text


def test_htk_words_and_penalties():
    nodes = 'I=0 W=<s>\nI=1 W=\'EM\nI=2 W=!NULL\nI=3 W="a\\303\\261o"\n'
    (found,) = drawn(
        "wdpenalty=-2 acscale=0.5\n" + nodes + "".join(f"J={s} S={s} E={s + 1} a=-2\n" for s in range(3))
    )
    assert (found.text, found.total, found.features["acoustic"]) == ("'EM año", -7, [-6])


def test_real_lattices_begin_with_viterbis_path(real_data):
    found = drawn(path=real_data / "lattices")
    for sentence, graph in HypothesisReader(DecoderOutput(graphs=real_data / "lattices")).graphs():
        own, best = [h for h in found if h.sentence == sentence], {graph.start: 0.0}
        # These lattices number their nodes in time order, and the start's arc is last.
        for index in (-1, *np.argsort([arc.target for arc in graph.arcs[:-1]])):
            source, target, _ = graph.arcs[index]
            best[target] = max(
                best.get(target, -math.inf), best[source] + graph.features[index] @ [1, 14, 14, 0]
            )
        assert own[0].total == pytest.approx(max(best[state] for state in graph.finals))
        assert len({h.text for h in own}) == len(own) > 100 and (np.diff([h.total for h in own]) < 1e-5).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3\n0 1 0 a\n1 2 0 b c\n2 1 0 d\n2 3 0", "has a cycle, through the states [12], [12], [12]"),
        ("3\n0 1 0 a", "has no path"),
        ("1\n0 1 nan a", "line 2: the score nan is not finite"),
        ("1\n0 1 0 a\n0 1", "line 3: expected an arc"),
        ("# a 1 , b 2\n1\n0 1 0 ||| 1 ||| w", "line 3: there are 1 components, where 2"),
        ("0 hyp=0 stack=0\n0 hyp=1 back=0 out=a", "line 2: expected hyp="),
        ("N=2 L=2\nJ=0 S=0 E=1", "line 2: the file ends after 1 links, and its header lists 2"),
        ("N=2 L=1\nJ=0 S=0", "line 2: the link's E="),
    ],
)
def test_a_bad_graph_gets_a_message(text, message):
    with pytest.raises(UserError, match=f"graph.*{message}"):
        drawn(text)
