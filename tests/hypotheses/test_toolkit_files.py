"""Texts, lists, graphs and weights as other toolkits and their users really write them."""

import bz2
import gzip
import lzma
import os
import tarfile
import unicodedata
from pathlib import Path

import pytest
import sacrebleu
from xopen import xopen

import rnnlm_jax
from rnnlm_jax.hypotheses.formats import lists
from rnnlm_jax.text.reading import read_lines
from tests.helpers import bigram_arpa, write_files

ENGLISH = "we took the night train to the coast\nher brother sold both of his goats\n"


def written(name="best.txt"):
    return Path("out", name).read_text().splitlines()


@pytest.fixture
def pipe():
    def holding(text):
        read, write = os.pipe()
        os.write(write, text.encode())
        os.close(write)
        return f"/dev/fd/{read}"

    return holding


def test_every_usual_compression_is_read_whatever_its_name(command):
    with xopen("text.zst", "w") as file:
        file.write(ENGLISH)
    packed = {
        kind: module.compress(ENGLISH.encode()) for kind, module in (("bz2", bz2), ("gz", gzip), ("xz", lzma))
    }
    for kind, content in (packed | {"zst": Path("text.zst").read_bytes()}).items():
        write_files(**{f"text_{kind}": content, "plain": content, f"cut_{kind}": content[:-9]})
        write_files(
            **{
                f"mangled_{kind}": content[:12] + bytes(range(200, 250)) + content[12:],
                f"misnamed_{kind}": ENGLISH,
            }
        )
        assert list(read_lines(f"text.{kind}")) == list(read_lines("plain")) == ENGLISH.splitlines()
        for name in ("cut", "mangled", "misnamed"):
            with pytest.raises(rnnlm_jax.UserError, match=r"not a whole|not valid"):
                list(read_lines(f"{name}.{kind}"))
    with tarfile.open("texts.tar.gz", "w:gz") as archive:
        archive.add("plain")
    assert "archive" in command("ngram data.train=texts.tar.gz", 2)


def test_cr_line_ends_are_not_taken_for_one_sentence():
    write_files(old="a b\rc d\r\n\n", stray="a\rb\nc\n")
    assert list(read_lines("old")) == ["a b", "c d", ""]
    assert list(read_lines("stray")) == ["a\rb", "c"]


def test_decomposed_accents_are_composed(command, result_of):
    text = "él compró té y café ayer\n"
    write_files(ref=text, hyp=unicodedata.normalize("NFD", text), lm=bigram_arpa("él", "compró"))
    command("metrics hyp=hyp refs=ref out=out")
    assert result_of("out")["bleu"] == pytest.approx(100)
    command("eval lm=lm text=hyp data.max_oov=1 out=eval")
    assert result_of("eval")["oovs"] == 4


def test_each_kind_of_file_may_have_its_own_encoding(command, result_of):
    write_files(
        hyp="él vino\n", ref="él vino\n".encode("utf-16"), lm=bigram_arpa("él", "vino").encode("latin-1")
    )
    assert "refs_encoding=utf-16" in command("metrics hyp=hyp refs=ref", 2)
    command("metrics hyp=hyp refs=ref refs_encoding=utf-16 out=out")
    assert result_of("out")["wer"] == 0
    assert "data.lm_encoding=latin-1" in command("eval lm=lm text=hyp", 2)
    command("mix lms=[lm,lm] text=hyp data.lm_encoding=latin-1 out=mixed")
    for model in ("lm data.lm_encoding=latin-1", "mixed"):
        command(f"eval lm={model} text=hyp out=eval")
        assert result_of("eval")["log10_prob"] == pytest.approx(-0.7)


def test_an_arpa_file_may_list_the_end_mark_twice(command, result_of):
    twice = bigram_arpa("a", "b").replace("1=5", "1=6").replace("-0.7\t</s>", "-0.3\t</s>\n-0.7\t</s>")
    write_files(lm=twice, text="a\n")
    assert "twice" in command("eval lm=lm text=text out=out")
    assert result_of("out")["log10_prob"] == pytest.approx(-0.1 - 0.4 - 0.3)


def test_control_characters_are_never_printed_raw(command):
    write_files(text="a b\na \x0b b\n", lm=bigram_arpa("a", "b"))
    assert "Windows line ends" in command("eval lm=lm 'text=text\r'", 2)
    printed = command("eval lm=lm 'text=a\rb\x1b[2J'", 2)
    assert r"a\rb\x1b[2J" in printed and "\r" not in printed
    assert "~nobody-at-all does not exist" in command("eval lm=lm text=~nobody-at-all", 2)


def test_a_class_file_may_hold_a_byte_order_mark_as_a_word(command, result_of):
    write_files(text="\ufeffx y z\ny \ufeff x\nx z\n", classes="\ufeffx\t5\nx\t4\ny\t5\nz\t4\n\ufeff\t5\n")
    command("train data.train=text data.valid=text model.class_file=classes train.max_steps=1 out=out")
    model = rnnlm_jax.load("out")
    x, y, z = model.network.classes.of_word[model.vocabulary.encode("xyz")]
    assert x == z != y


@pytest.mark.parametrize(
    ("hyp", "ref", "tokenize"),
    [
        ("我们今天晚上坐火车去海边看日出。\n", "我们明天晚上坐火车去海边看日落。\n", "zh"),
        ("We took the train, and slept well.\n", "We took the train and slept well, too.\n", "13a"),
    ],
)
def test_untokenised_text_gets_its_tokeniser(hyp, ref, tokenize, command, result_of):
    write_files(hyp=hyp, ref=ref)
    assert f"tok:{tokenize}" in command("metrics hyp=hyp refs=ref out=out")
    assert result_of("out")["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu([hyp], [[ref]], tokenize=tokenize).score
    )


def test_references_in_columns_and_in_sgml(command, result_of):
    other = ENGLISH.replace("the", "a")
    columns = "".join(f"{a}\t{b}\n" for a, b in zip(other.splitlines(), ENGLISH.splitlines(), strict=True))
    write_files(hyp=ENGLISH, tsv=columns, sgm='<refset setid="x">\n<seg id="1"> a </seg>\n')
    assert "num_refs=2" in command("metrics hyp=hyp refs=tsv", 2)
    command("metrics hyp=hyp refs=tsv num_refs=2 out=out")
    assert result_of("out")["wer"] == 0 and "nrefs:2" in result_of("out")["signatures"]["bleu"]
    assert "line 1: there are 2 fields" in command("metrics hyp=hyp refs=tsv num_refs=3", 2)
    assert "SGML" in command("metrics hyp=hyp refs=sgm", 2)


def test_transcripts_are_paired_by_utterance(command, result_of):
    write_files(
        ref="rec1-a one two three\nrec1-b four five\nrec2-a six\n",
        trn="six (rec2-a)\none two three (rec1-a)\nfour five (rec1-b)\n",
        hyp="rec2-a\n\nrec1-b four five\nrec1-a one too three\n",
        short="rec1-a one\nrec1-b four\n",
        twice="rec1-a one\nrec1-b four\nrec2-a six\nrec1-a two\n",
        plain="one\nfour\nsix\n",
        numbered="2 b\n1 a\n",
        sorted="1 a\n2 b\n",
    )
    for refs in ("ref", "trn", "[trn,ref]"):
        command(f"metrics hyp=hyp refs={refs} out=out")
        assert (result_of("out")["wer"], result_of("out")["sentences"]) == (pytest.approx(100 * 2 / 6), 3)
    for hyp, problem in (("short", "such as rec2-a"), ("twice", "rec1-a twice"), ("plain", "keyed=false")):
        assert problem in command(f"metrics hyp={hyp} refs=ref", 2)
    assert "keyed=true" in command("metrics hyp=numbered refs=sorted", 2)
    command("metrics hyp=numbered refs=sorted keyed=true out=out")
    assert result_of("out")["wer"] == 0


KALDI = """rec2-a
0 1 red 1,10,4_4
0 1 read 3,7.5,4_4
1 2 <eps> 0.5,0,
2 0.25,0,

rec1-a
0 1 5 one 1,2
1 2 0 two
2
"""


def test_lattices_keep_their_utterances(command, result_of):
    write_files(lattices=KALDI, ref="rec1-a one two\nrec9-z more\nrec2-a red\n")
    command("rescore graphs=lattices refs=ref out=out")
    assert written("best.text") == ["rec2-a read", "rec1-a one two"]
    assert written("nbest.txt")[0] == "0 ||| read ||| graph= -3.75 acoustic= -7.5 Length0= 1 ||| -11.25"
    for source in ("graphs=lattices", "nbest=out"):
        command(f"tune {source} refs=ref objective=wer features=graph out=tuned overwrite=true")
        assert [result_of("tuned")[key] for key in ("objective_before", "objective")] == [
            pytest.approx(100 / 3),
            0,
        ]
    write_files(list="rec2-a ||| red ||| F= 1 ||| 1\nrec1-a ||| one two ||| F= 1 ||| 1\n")
    command("tune nbest=list refs=ref objective=wer out=other")
    assert result_of("other")["objective_before"] == 0


def test_htks_marks_and_dead_ends_are_no_words(command):
    links = ["0 E=1 W=!ENTER", "1 E=2 W=a l=-3", "1 E=5 W=dead l=-1", "2 E=3 W=b", "3 E=4 W=!EXIT"]
    body = "".join(f"J={number} S={link}\n" for number, link in enumerate(links))
    write_files(
        rec7_slf=f"VERSION=1.0\n{body}", named=f"UTTERANCE=/data/rec8.mfc\n{body}", lm=bigram_arpa("a", "b")
    )
    for file, utterance in (("rec7.slf", "rec7"), ("named", "rec8")):
        command(f"rescore graphs={file} lm=lm out=out")
        assert written("best.text") == [f"{utterance} a b"] and "NgramLM0= -0.7 " in written("nbest.txt")[0]
    write_files(moses=f"UTTERANCE=Sentence_3\n{body}")
    assert "-output-search-graph" in command("rescore graphs=moses", 2)


@pytest.mark.parametrize(
    ("ending", "features"),
    [
        ("out=green tea , pC=-0.1, c=-2.5", ""),
        ("scores=[ d: 0 tm: -1 -2 ] out=té verde|green tea", "d= 0 tm= -1 -2 "),
        ('scores="core=(1,2) " out="té|N verde|A|green tea"', "core= 1 2 "),
        ('scores="core=(1,2) " out="té|N verde|A|green|JJ tea|NN"', "core= 1 2 "),
    ],
)
def test_search_graphs_of_every_moses_release(ending, features, command, pipe):
    graph = f"0 hyp=0 stack=0\n0 hyp=1 stack=2 back=0 transition=-4 forward=-1 covered=0-1 {ending}\n"
    command(f"rescore graphs={pipe(graph)} out=out")
    assert written() == ["green tea"] and f"||| {features}Length0= 2 |||" in written("nbest.txt")[0]


def test_a_moses_ini_weighs_the_core_vector_in_the_order_of_its_features(command):
    arc = '0 hyp={} stack=1 back=0 transition={} forward=-1 covered=0-0 scores="core=({}) " out="x|{}"\n'
    write_files(
        graph=arc.format(1, -1, "-1,-9", "first") + arc.format(2, -2, "-2,-3", "second"),
        ini="[feature]\nWordPenalty\nKENLM name=LM0\n[weight]\nLM0= 0.5\nWordPenalty0= 2\n",
    )
    command("rescore graphs=graph weights=ini out=out")
    assert written("nbest.txt")[0] == "0 ||| second ||| WordPenalty0= -2 LM0= -3 Length0= 1 ||| -5.5"


@pytest.mark.parametrize(
    "weights",
    [
        "[feature]\nDistortion tuneable=false\n[weight]\nDistortion0= 0.3\nlm_0= 2\n",
        "tm = thrax -owner pt -path g.gz\nmark-oovs=false\ntop-n = 300\n\nlm_0 2\nOOVPenalty 1\n",
    ],
)
def test_decoders_weights_may_name_features_that_lists_lack(weights, command, pipe):
    write_files(list="0 ||| a ||| lm_0=-4 ||| -1\n0 ||| b ||| lm_0=-3 ||| -2\n")
    command(f"rescore nbest=list weights={pipe(weights)} out=out")
    assert written() == ["b"] and written("nbest.txt")[1].endswith("||| -6")


def test_opennmts_and_nematuss_lists(command):
    write_files(
        opennmt="-0.5 ||| a\n-0.9 ||| b\n-0.2 ||| c\n-0.3 ||| d\n",
        nematus="0 ||| a ||| 2 1\n0 ||| b ||| 1 1.5\n",
    )
    for size in ("", "size=3", "size=4"):
        assert "size=" in command(f"rescore nbest=opennmt {size}", 2)
    command("rescore nbest=opennmt size=2 out=out")
    assert written() == ["a", "c"]
    command("rescore nbest=nematus out=out")
    assert written() == ["b"] and written("nbest.txt")[1] == "0 ||| b ||| F= -1 -1.5 Length0= 1 ||| -2.5"


@pytest.mark.parametrize("key", ["nbest", "graphs"])
@pytest.mark.parametrize(
    "content",
    [ENGLISH, "((('a',0.5,1),),)\n", "0 1 a a 0.5\n1\n", "7\n0 ||| a\n"],
)
def test_an_unknown_format_is_told_the_known_ones(key, content, command):
    write_files(file=content, binary=b"rec1 \xd6\xfd\xb2\x7e\x06\0\0\0vector")
    printed = command(f"rescore {key}=file", 2) + command("rescore graphs=binary", 2)
    assert printed.count("Moses") == 2 and "Mend" not in printed


def test_the_separator_survives_a_written_list(command):
    write_files(graph="1\n0 1 -1 a ||| b\n")
    command("rescore graphs=graph out=drawn")
    command("rescore nbest=drawn out=out")
    assert written() == ["a ||| b"]


def test_merged_lists_keep_each_utterances_own_hypotheses(command):
    write_files(
        one="utt1 ||| a ||| f= 1 ||| -1\nutt2 ||| b ||| f= 1 ||| -1\n",
        two="utt3 ||| c ||| f= 1 ||| -1\nutt1 ||| d ||| f= 2 ||| -2\n",
        ref="utt3 c\nutt2 b\nutt1 a\n",
    )
    for name in ("one", "two"):
        command(f"rescore nbest={name} out={name}-scored")
    command("rescore nbest=[one-scored,two-scored] strict_weights=false out=merged")
    command("rescore nbest=merged out=out")
    assert written("best.text") == ["utt1 a", "utt2 b", "utt3 c"]


def test_ids_of_any_shape_are_not_scored_in_silence(command, result_of):
    write_files(lattices=KALDI.replace("rec", "").replace("-a", "u"), ref="1u one two\n2u read\n")
    command("tune graphs=lattices refs=ref objective=wer out=out")
    assert result_of("out")["objective_before"] == 0
    write_files(
        hyp="intro a\nmain b\nend c\n",
        ref="end c\nintro a\nmain b\n",
        signs="0 ||| a ||| 1\n0 ||| b ||| -1\n",
    )
    assert "keyed=true" in command("metrics hyp=hyp refs=ref", 2)
    assert "both signs" in command("rescore nbest=signs", 2)


def test_a_new_format_of_list_is_one_new_file(command, monkeypatch):
    write_files(
        list="0;a;-2\n0;b;-1\n",
        semicolons_py="""from rnnlm_jax.hypotheses.formats.entries import in_moses_format
NAME = "Semicolons"
def recognises(opening):
    return opening[0].count(";") == 2
def read(lines, reading):
    for sentence, words, total in (line.split(";") for line in lines):
        if reading.wants(int(sentence)):
            yield in_moses_format(int(sentence), words, {}, float(total), reading.subwords)
""",
    )
    command("rescore nbest=list", 2)
    monkeypatch.setattr(lists, "__path__", [*lists.__path__, str(Path.cwd())])
    command("rescore nbest=list out=out")
    assert written() == ["b"]
