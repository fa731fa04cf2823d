import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig, UserError, rescore
from rnnlm_jax.cli.main import main
from rnnlm_jax.hypotheses import reader
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.models.loading import open_model
from tests.helpers import last_wins, zipf_text


def run(text, **options):
    Path("list").write_text(text)
    return rescore(DecoderOutput(["list"], **options.pop("source", {})), "out", **options)


def read(*paths, **options):
    return list(HypothesisReader(DecoderOutput(paths, **options)).lists())


def written(name="nbest.txt"):
    return Path("out", name).read_text().splitlines()


@pytest.mark.parametrize(
    ("line", "features", "expected"),
    [
        (
            "0||| a b  ||| d: 0 -3 lm: -4 ||| -1.5",
            {"d": [0, -3], "lm": [-4]},
            "0||| a b  ||| d: 0 -3 lm: -4 Length0: 2 ||| -1.5",
        ),
        (
            "0 ||| a b ||| LM0= -4 p_a~:= 1 ||| -1.5 ||| 0=0 1=1 ||| 0-0 1-1",
            {"LM0": [-4], "p_a~:": [1]},
            "p_a~:= 1 Length0= 2 ||| -1.5 ||| 0=0 1=1 ||| 0-0 1-1",
        ),
        (
            "0 ||| a |0-0| b |1-2| ||| LM0= -4 ||| -1.5",
            {"LM0": [-4]},
            "a |0-0| b |1-2| ||| LM0= -4 Length0= 2 |||",
        ),
        (
            "0 ||| a b |0-1,wa=0-0 1-1 ,total=-1, LM0= -4| ||| LM0= -4 ||| -1.5",
            {"LM0": [-4]},
            "-4| ||| LM0= -4 Length0= 2 |||",
        ),
        (
            "0 ||| a|DT|x b|UNK|UNK ||| LM0= -4 ||| -1.5",
            {"LM0": [-4]},
            "a|DT|x b|UNK|UNK ||| LM0= -4 Length0= 2 |||",
        ),
        ("0 ||| a b|UNK|UNK|UNK ||| LM0= -4 ||| -1.5", {"LM0": [-4]}, "Length0= 2"),
        (
            "0 ||| a b ||| lm_0=-4 WordPenalty=-2.6 ||| -1.5",
            {"lm_0": [-4], "WordPenalty": [-2.6]},
            "WordPenalty=-2.6 Length0=2 |||",
        ),
        ("0 ||| a b ||| -4 -2 ||| -1.5", {"F": [-4, -2]}, "0 ||| a b ||| -4 -2 2 ||| -1.5"),
        ("0 ||| a b ||| Glue=3 ||| -1.5 ||| 0.25", {"Glue": [3]}, "Glue=3 Length0=2 ||| -1.5 ||| 0.25"),
        (
            "0 ||| a b ||| 0-0 1-1 ||| WordScores= -1 -2 ||| F0= -3 ||| -1.5",
            {"F0": [-3]},
            "-1 -2 ||| F0= -3 Length0= 2 ||| -1.5",
        ),
        ("0 ||| a b |||  ||| -1.5", {}, "||| Length0= 2 "),
        (
            "| loading\nS-0\tx\nH-0\t-1.5\ta b\nD-0\t-1.5\ta b\nP-0\t-1 -2 -1.5\nGenerate",
            {"P": [-4.5]},
            "0 ||| a b ||| P= -4.5 Length0= 2 ||| -1.5",
        ),
        (
            "# wpw 1 , lmw 0.5\n-1.5 ||| 2 -7 ||| 0->4 4->9 ||| a b",
            {"wpw": [2], "lmw": [-7]},
            "0 ||| a b ||| wpw= 2 lmw= -7 Length0= 2 ||| -1.5",
        ),
        ("# 1 0.5\n-1.5 ||| 2 -7 ||| a b", {"F": [2, -7]}, "F= 2 -7 Length0= 2 |||"),
        ("-1.5 ||| a b", {}, "0 ||| a b ||| Length0= 2 ||| -1.5"),
    ],
)
def test_each_dialect_is_read_and_written_back(line, features, expected):
    messy = "\ufeff\r\n" + line.replace(" ", " \t").replace("\n", "\r\n\r\n")
    Path("messy.gz").write_bytes(gzip.compress(messy.encode()))
    run(line + "\n")
    assert expected in written()[0] and written("best.txt") == ["a b"]
    for path, added in (("list", {}), ("messy.gz", {}), ("out/nbest.txt", {"Length0": [2]})):
        (found,) = read(path)
        assert (found.sentence, found.text, found.total, found.features) == (0, "a b", -1.5, features | added)


@pytest.mark.parametrize(("subwords", "words"), [("bpe", "a@@ b c@@"), ("sentencepiece", "▁a b ▁c")])
def test_subword_marks_are_undone_for_scoring_alone(subwords, words):
    run(f"0 ||| {words} ||| F0= 1 ||| 1", source={"subwords": subwords})
    assert written() == [f"0 ||| {words} ||| F0= 1 Length0= 2 ||| 1"] and written("best.txt") == ["ab c"]


def test_thot_gets_its_files_back():
    Path("lists").mkdir()
    for number in (10, 9):
        Path(f"lists/s_{number}.nbl").write_text(
            f"# wpw 1 , lmw 2\n4 ||| 2 1 ||| w{number}\n3 ||| 1 1 ||| a b\n"
        )
    Path("weights").write_text("total 1\nLength0 5\n")
    rescore(DecoderOutput(["lists"]), "out")
    assert written("best.txt") == ["w9", "w10"]
    rescore(DecoderOutput(["lists"]), "out", weights="weights")
    assert written("thot/s_9.nbl") == [
        "# wpw 1 , lmw 2 , Length0 5",
        "9 ||| 2 1 1 ||| w9",
        "13 ||| 1 1 2 ||| a b",
    ]
    Path("lists/s_11.nbl").write_text("# wpw 1 , lmw 2\n")
    with pytest.raises(UserError, match="the list of sentence 2, has no hypotheses"):
        rescore(DecoderOutput(["lists"]))


LIST = """6 ||| c ||| d= 1 2 lm= -3 ||| -2
5 |||  ||| d= 0 0 lm= -1 ||| -1
6 ||| a b ||| d= 0 1 lm= -1 ||| -1
5 ||| x ||| d= 3 0 lm= -2 ||| -1
"""


@pytest.mark.parametrize(
    "weights",
    [
        "[feature]\nKENLM name=lm\n[weight]\nd= 1 0.5\nlm= 0.25\nUnknownWordPenalty0= 1\n[threads]\n4",
        "[ttable-limit]\n20\n[weight-d]\n1\n0.5\n\n[weight-l]\n0.25\n",
        "# d 1 , d 0.5 , lm 0.25\n0 1 2\n",
        "# version 3\nd 1 0.5\nlm\t0.25",
    ],
)
def test_the_total_changes_only_under_weights(weights, caplog):
    assert (run(LIST).sentences, written("best.txt")) == (2, ["", "a b"])
    assert [line.split()[-1] for line in written()] == ["-2", "-1", "-1", "-1"]
    Path("weights").write_text(weights)
    assert run(LIST, weights="weights").changed == 2 and written("best.txt") == ["x", "c"]
    assert written("first.txt") == ["", "a b"]
    assert [line.split()[-1] for line in written()] == ["1.25", "-0.25", "0.25", "2.5"]
    assert "prefers another hypothesis in 1 of 2 sentences" in caplog.text


@pytest.mark.parametrize(
    ("sentences", "lines"), [(None, 0), (None, 5), (range(6, 7), 0), (range(6, 7), -1), (range(6, 7), 5)]
)
def test_references_start_at_the_first_sentence_or_at_id_0(sentences, lines):
    Path("ref").write_text("z\n" * lines + "x y z w\n" * (lines >= 0) + "a b c d\n")
    listed = "5 ||| x y z w ||| f= 1 ||| 1\n6 ||| a b c d ||| f= 1 ||| 1\n"
    assert run(listed, refs=["ref"], source={"sentences": sentences}).bleu == pytest.approx(100)


def test_bleu_and_the_oracle_equal_brute_force():
    references = zipf_text(40, 0).splitlines()[:4]
    options = [[f"{line} w{n}" if n % 2 else f"w7 {line[3 * n :]}" for n in range(4)] for line in references]
    Path("ref").write_text("\n".join(references))
    listed = "".join(
        f"{i} ||| {t} ||| f= 0 ||| {-n}\n" for i, own in enumerate(options) for n, t in enumerate(own[::-1])
    )
    scores = [
        sacrebleu.corpus_bleu(c, [references], tokenize="none").score for c in itertools.product(*options)
    ]
    result = run(listed, refs=["ref"])
    assert [result.bleu_before, result.bleu, result.bleu_oracle] == pytest.approx(
        [scores[-1]] * 2 + [max(scores)]
    )


def test_lists_merge_without_repeats():
    Path("a").write_text("0 ||| x ||| f= 1 ||| 1\n1 ||| y ||| f= 1 ||| 1\n")
    Path("b").write_text("0 ||| x  ||| f= 1.0 ||| 7\n0 ||| x ||| f= 2 ||| 1\n1 ||| z ||| f= 1 ||| 1\n")
    assert [(h.text, h.features["f"]) for h in read("a", "b")] == [
        ("x", [1]),
        ("x", [2]),
        ("y", [1]),
        ("z", [1]),
    ]


def test_every_kind_of_model_scores_prefixes_as_it_scores_sentences(texts, trained, monkeypatch):
    ngram = rnnlm_jax.train_ngram(DataConfig(str(texts / "train"), max_vocabulary=20), NgramConfig(4)).folder
    paths = [trained.folder, ngram, rnnlm_jax.mix([trained.folder, ngram], weights=[0.5, 0.5]).folder, ngram]
    lines = [*zipf_text(1500, 5).splitlines(), "", "w1 zebra w2", "w1 <unk> w2", "w1 " * 300]
    listed = "".join(f"{i // 50} ||| {line} ||| f= 1 ||| 1\n" for i, line in enumerate(lines))
    names = run(listed, lms=paths).features_added
    assert names == ["RNNLM0", "NgramLM0", "MixLM0", "NgramLM1", "Length0"]
    found = read("out")
    for name, path in zip(names, paths, strict=False):
        expected = [
            sum(
                -10 if oov or word == "<unk>" else max(p, -10)
                for word, p, oov in zip(*vars(s).values(), strict=True)
            )
            for s in rnnlm_jax.score(open_model(path), lines)
        ]
        assert [h.features[name][0] for h in found] == pytest.approx(expected, abs=2e-3)
    monkeypatch.setattr(reader, "_CHUNK_CHARACTERS", 20_000)
    run("".join(reversed(listed.splitlines(keepends=True))), lms=paths)
    assert [h.features for h in read("out")] == [h.features for h in reversed(found)]
    assert rescore(DecoderOutput(["out"]), lms=[ngram]).features_added == ["NgramLM2"]


def test_each_prefix_is_one_node():
    words, parents, nodes = prefix_tree(np.array([5, 6, 0, 5, -1, 0, 5, 6, 0, 0]), np.array([3, 3, 3, 1]))
    assert (words.tolist(), parents.tolist()) == ([0, 5, -1, 6, 0, 0], [-1, -1, 1, 1, 2, 3])
    assert nodes.tolist() == [1, 3, 5, 1, 2, 4, 1, 3, 5, 0]


def test_the_prefix_tree_equals_the_sorted_set_of_prefixes():
    generator = np.random.default_rng(0)
    sentences = [generator.integers(-1, 2, generator.integers(1, 7)).tolist() for _ in range(200)]
    roots = generator.integers(-3, 0, len(sentences))
    prefixes = [
        (root, *s[: at + 1]) for root, s in zip(roots, sentences, strict=True) for at in range(len(s))
    ]
    ordered = sorted(set(prefixes), key=lambda prefix: (len(prefix), prefix))
    words, parents, nodes = prefix_tree(np.concatenate(sentences), np.array([*map(len, sentences)]), roots)
    assert words.tolist() == [prefix[-1] for prefix in ordered]
    assert parents.tolist() == [ordered.index(p[:-1]) if len(p) > 2 else p[0] for p in ordered]
    assert nodes.tolist() == [ordered.index(prefix) for prefix in prefixes]


def test_an_unknown_word_never_beats_a_known_one():
    Path("lm").write_text("\\data\\\nngram 1=3\n\\1-grams:\n-1 </s>\n-0.1 <unk>\n-30 rare\n\\end\\\n")
    run("".join(f"0 ||| {word} ||| f= 1 ||| 1\n" for word in ("rare", "new", "<unk>")), lms=["lm"])
    assert [h.features["NgramLM0"] for h in read("out")] == [[-11]] * 3


@pytest.mark.parametrize(
    ("path", "sentences", "hypotheses"),
    [
        ("moses-old/nbest.out.gz", 100, 10_000),
        ("moses-5-iterations/nbest.3.gz", 10, 1000),
        ("moses-promix/test.nbest.nbest.segments", 1, 100),
        ("joshua-zh-en/example.nbest.out.srilm.valid.gz", 5, 1500),
        ("marian/word-scores.nbest", 30, 90),
        ("marian/align.nbest", 30, 90),
        ("marian/transformer.nbest", 50, 300),
        ("fairseq/generate-test.txt", 512, 512),
    ],
)
def test_real_lists(path, sentences, hypotheses, real_data):
    result = rescore(DecoderOutput([real_data / "nbest" / path]), "out")
    assert (result.sentences, result.hypotheses) == (sentences, hypotheses)
    assert len(list(filter(None, written("best.txt")))) == sentences
    for before, after in zip(read(real_data / "nbest" / path), read("out"), strict=True):
        assert (
            after.features == before.features | {"Length0": [len(before.text.split())]}
            and "|" not in after.text
        )
        assert after.total == pytest.approx(before.total)
        assert (
            after.fields[:2] + after.fields[after.features_at + 1 :]
            == before.fields[:2] + before.fields[before.features_at + 1 :]
        )


@pytest.mark.parametrize(("run_number", "before", "after"), [(7, 33.06, 33.06), (3, 32.90, 32.37)])
def test_a_real_moses_ini(run_number, before, after, real_data, result_of, capsys):
    stem = real_data / f"moses-en-sw/run{run_number}"
    assert (
        main(
            "rescore",
            [
                f"nbest={stem}.best100.out.gz",
                f"weights={stem}.moses.ini",
                f"refs=[{stem.parent}/dev.sw]",
                "out=o",
            ],
        )
        == 0
    )
    assert [result_of("o")[key] for key in ("bleu_before", "bleu")] == pytest.approx(
        [before, after], abs=0.005
    )
    assert ("does not reproduce" in capsys.readouterr().err) == (before != after)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 ||| a ||| 1", "line 3: expected id .* found 3"),
        ("x ||| a ||| f= 1 2 ||| 1", "line 3: the sentence id 'x'"),
        ("0 ||| a ||| f= 1 nan ||| 1", "line 3: the feature value nan is not finite"),
        ("0 ||| a ||| f= 1 2 ||| -inf", "line 3: the total -inf is not finite"),
        ("0 ||| a ||| f= 1 2 |||", "line 3: the total '' is not a number"),
        ("0 ||| a ||| f= 1 2 g= ||| 1", "line 3: the feature g has no value"),
        ("0 ||| a ||| f= 1 ||| 1", "line 3: f has 1 values, and had 2 before"),
        ("4 ||| a ||| f= 1 2 ||| 1", "no hypotheses for 3 of those from 0 to 4: 1 to 3"),
    ],
)
def test_a_bad_line_is_located_and_nothing_is_lost(line, message):
    run(LIST)
    before = written()
    with pytest.raises(UserError, match=f"list.*{message}"):
        run(f"0 ||| a ||| f= 1 2 ||| 1\n\n{line}\n" + "0 ||| b ||| f= 1 2 ||| 1\n")
    assert written() == before


@pytest.mark.parametrize(
    ("arguments", "file", "message"),
    [
        ("refs=file", "a\nb\nc\n", "file has 3 lines, and list has 2 sentences, with ids from 5 to 6"),
        ("weights=file", "d 1 1\nLM0 1", "1 feature(s) that no hypothesis has: LM0. They have 3: d, lm"),
        ("weights=file", "d 1", "1 value(s) for d, and the hypotheses have 2"),
        ("weights=file", "d 1 1\nlm one", "file, line 2"),
        ("weights=file", "", "holds no weights"),
        ("weights=.", "", "a folder that rnnlm-tune wrote"),
        ("nbest=file", "\n", "file is empty"),
        ("sentences=6:9", "", "no hypotheses for 2 of those from 6 to 8: 7 to 8"),
        ("sentences=5", "", "FIRST:END"),
        ("sentences=6:5", "", "END above FIRST"),
        ("graphs=file", "", "either nbest=FILE or graphs="),
    ],
)
def test_mistakes_get_a_message(arguments, file, message, capsys):
    Path("list").write_text(LIST)
    Path("file").write_text(file)
    assert (
        main("rescore", last_wins("nbest=list", *arguments.split())) == 2
        and message in capsys.readouterr().err
    )
