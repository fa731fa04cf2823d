"""A corpus gives the same lines, and so the same model and scores, in every format that it is stored in."""

import csv
import gzip
import io
import json
import os
import random
import re
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig, UserError
from rnnlm_jax.experiment.texts import read_texts
from rnnlm_jax.text import reading
from rnnlm_jax.text.pair_dataset import load_pairs
from rnnlm_jax.text.pair_files import split_pairs
from rnnlm_jax.text.text_files import open_text
from tests.helpers import write_files

LINES = ["the kettle is on", 'he said "no , thanks"', "is the café open", "she fixed the lamp"]
FRENCH = ["l' eau chauffe déjà", "il a dit non , merci", "le café est ouvert ?", "elle a réparé la lampe"]
NGRAM = "ngram ngram.order=2 ngram.smoothing=witten_bell"


def each(form, lines=LINES):
    return "".join(form.format(text, number) + "\n" for number, text in enumerate(lines))


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(rows, **options):
    csv.writer(text := io.StringIO(), lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


def tmx(*units):
    def variant(language, text):
        return f'<tuv xml:lang="{language}"><seg>{text}</seg></tuv>'

    body = "\n".join(f"<tu>{''.join(variant(*pair) for pair in unit.items())}</tu>" for unit in units)
    return f'<tmx version="1.4"><header srclang="fr-FR"/>\n<body>\n{body}\n</body></tmx>'


def lines_of(text, field=None):
    return list(open_text(text, "text", field=field).lines())


NUMBERED = [[f"c{number}.wav", text, 2] for number, text in enumerate(LINES)]
STORED = {
    "a.jsonl": json_lines({"id": 1, "title": "On kettles", "text": text} for text in LINES),
    "documents": json_lines({"text": "\r\n".join(LINES[at : at + 2]) + "\n"} for at in (0, 2)),
    "nested": json_lines({"doc": {"said": text}, "url": "a.org"} for text in LINES),
    "manifest.json": json_lines({"audio_filepath": "a b.wav", "duration": 2.5, "text": one} for one in LINES),
    "text": each("spk1-utt{1} {0}"),
    "tabbed": each("spk1-utt{1}\t{0}"),
    "a.trn": each("{0} (spk1_utt{1})"),
    "a.csv": table([["path", "sentence", "votes"], *NUMBERED]),
    "quoted.csv": table([["path", "Text", "votes"], *NUMBERED], quoting=csv.QUOTE_ALL),
    "titled.csv": "Exported clips\nsep=;\n" + table([["path", "said", "votes"], *NUMBERED], delimiter=";"),
    "padded.csv": table(
        [["Clips", "", ""], ["", "", ""], ["What", "", "Score"], ["path", "text", "n"], *NUMBERED]
    ),
    "pandas.csv": table([["", "text"], [0, "\n".join(LINES[:3])], [1, LINES[3]]]),
    "one.csv": table([["text"], *([text] for text in LINES)]),
    "bare.csv": table(NUMBERED),
    "voice.tsv": "path\tsentence\tage\tlocale\n" + each("c{1}.mp3\t{0}\t\ten"),
    "sheet.tsv": table([["id", "text", "n"], [1, "\n".join(LINES), 2]], delimiter="\t"),
    "odd.csv": table(
        [["#", "text", "Is it ok?"], *([f"c{'x' * at}", text, "yes"] for at, text in enumerate(LINES))]
    ),
    "long.csv": table([["title", "body"], ["On kettles", "\n".join(LINES)]]),
    "tokens": json_lines({"tokens": text.split(), "tags": ["O"] * 4, "line": 3} for text in LINES),
    "scored": each("{0}\t-{1}.5"),
    "metadata": each("LJ001-000{1}|{0}"),
}
FORMS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "unended": lambda text: text.rstrip("\n"),
    "spaced": lambda text: "\n" + text + "\n\n",
}


@pytest.mark.parametrize("name", STORED)
def test_records_give_their_text_however_they_are_saved(name):
    for form in FORMS.values():
        Path(name).write_bytes(form(STORED[name]).encode())
        assert "\n".join(lines_of(name)).strip("\n") == "\n".join(LINES)
    Path(f"{name}.gz").write_bytes(gzip.compress(STORED[name].encode()))
    assert lines_of(f"{name}.gz") == LINES


@pytest.mark.parametrize("seed", [0, 3])
def test_random_documents_survive_each_format_across_blocks(seed, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_BYTES", 4000)
    generator = random.Random(seed)
    words = ["a", "naïve", '"so"', "x,y", ";", "\\n", "😀", "{", "|"]
    documents = [
        "\n".join("we " + " ".join(generator.choices(words, k=4)) for _ in range(generator.randint(1, 3)))
        for _ in range(1500)
    ]
    rows = [["id", "text"], *enumerate(documents)]
    write_files(
        a_csv=table(rows),
        a_tsv=table(rows, delimiter="\t"),
        a_jsonl=json_lines({"text": one} for one in documents),
    )
    pq.write_table(
        pa.table(
            {
                "text": documents,
                "audio": [b"\xff"] * 1500,
                "tags": [["a", None]] * 1500,
                "meta": pa.array([[("a", "b")]] * 1500, pa.map_(pa.string(), pa.string())),
            }
        ),
        "a.parquet",
        row_group_size=700,
    )
    for name in ("a.csv", "a.tsv", "a.jsonl", "a.parquet"):
        assert lines_of(name) == "\n".join(documents).split("\n"), name


def test_quoted_speech_in_a_tsv_file_joins_no_rows():
    lines = ['"we are late', "so run", 'and do not stop"', '"Go."']
    write_files(a_tsv="id\ttext\n" + each("{1}\t{0}", lines))
    assert lines_of("a.tsv") == lines


def test_every_command_reads_records_as_it_reads_plain_text(command, result_of):
    write_files(plain=each("{0}"), a_jsonl=json_lines({"a": one, "b": "x y"} for one in LINES))
    command(f"{NGRAM} data.train=plain data.test=plain out=lm")
    assert "data.field=a" in command(f"{NGRAM} data.train=a.jsonl", 2)
    command(f"{NGRAM} data.train=a.jsonl data.test=plain data.field=a out=again")
    assert result_of("again")["test"] == result_of("lm")["test"]
    assert list(result_of("again")["text_fields"].values()) == ["the field a"]
    perplexity = result_of("lm")["test"]["perplexity"]
    for line in ("eval lm=lm", "mix lms=[lm,again]"):
        command(f"{line} text=a.jsonl data.field=a out={line[:3]}")
        assert result_of(line[:3])["perplexity"] == pytest.approx(perplexity)
    command("export lm=lm format=arpa text=a.jsonl data.field=1 out=arpa")
    assert result_of("arpa")["original"]["perplexity"] == pytest.approx(perplexity)
    command("rescore nbest=plain size=1 refs=a.jsonl data.field=a out=rescored")
    assert result_of("rescored")["wer"] == 0


def test_a_recognisers_manifest_is_not_scored_against_itself(command, result_of):
    records = [
        {"audio_filepath": f"{at}.wav", "text": text, "pred_text": f"{text} um"}
        for at, text in enumerate(LINES)
    ]
    write_files(
        out_json=json_lines(records),
        refs_json=json_lines(
            {"audio_filepath": one["audio_filepath"], "text": one["text"]} for one in records[::-1]
        ),
    )
    line = "metrics hyp=out.json metrics=[wer] tokenize=none"
    assert "data.field=" in command(f"{line} refs=out.json", 2)
    assert "refs_field=" in command(f"{line} refs=out.json data.field=pred_text", 2)
    for refs in ("out.json", "refs.json"):
        command(f"{line} refs={refs} data.field=pred_text refs_field=text out=wer")
        assert result_of("wer")["wer"] == pytest.approx(100 * 4 / 17)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a b"}\n\n{"text": "a b\n', "a.jsonl, line 3: this is no record"),
        ("a.jsonl", '{"text": "a b"}\n{"txet": "c"}\n', "line 2: the field text is missing"),
        ("a.jsonl", '{"text": "a b"}\n{"text": {"a": 1}}\n', "line 2: the field text cannot be read"),
        ("a.jsonl", '{"text": "a b"}\n{"text": "\\ud800"}\n', "line 2: the field text cannot be read"),
        ("a.csv", "id,text\n1,a b\n2,c, d\n", "a.csv, line 3: there are 3 fields"),
        ("a.csv", 'id,text\n1,a b\n2,"c d\n3,e f\n', "a.csv, line 3: a cell's quotes"),
        ("a.tsv", "id\ttext\n1\ta b\n2\n", "a.tsv, line 3: there are 1 fields"),
        ("a.tsv", "who\twhat\n" + "ann\tit is on\n" * 20, "data.field=what; if not, data.field=2"),
        ("a.tsv", each("{0}\t{0}"), "2 columns without a header"),
        ("a.csv", "review\n" + "it is on\n" * 20, "may be a header"),
        ("a.csv", "Review Text,Class Name\n" + "it is on,good\n" * 20, "may be a header"),
        ("years", each("19{1:02} was a year", LINES * 6), "begin with numbers"),
        (
            "chat",
            json_lines([{"id": "x", "source": "a site", "turns": [{"value": "hi"}]}]),
            "list of objects",
        ),
        ("a.tmx", tmx({"en": "a & b"}), "a.tmx, line 3"),
        ("a.parquet", b"PAR1\x15\x04\x15\xd0\x01\x00", "Parquet file a.parquet cannot be read"),
    ],
)
def test_a_bad_record_is_named(name, content, message):
    write_files(**{name: content})
    with pytest.raises(UserError, match=re.escape(message)):
        lines_of(name)


def test_a_slow_pipe_of_records_is_not_taken_for_text(monkeypatch):
    os.mkfifo("pipe")
    for content in (each("{0}"), STORED["text"]):
        arrivals = iter(content.splitlines())
        monkeypatch.setattr("rnnlm_jax.text.text_files.read_blocks", lambda *_, lines=arrivals, **__: lines)
        with pytest.raises(UserError, match="utterance id") if "spk1" in content else nullcontext():
            assert lines_of("pipe") == LINES


def test_a_missing_extra_is_named(monkeypatch):
    pq.write_table(pa.table({"text": LINES}), "a.parquet")
    monkeypatch.setattr("rnnlm_jax.core.extras.find_spec", lambda _: None)
    with pytest.raises(UserError, match=re.escape('pip install ".[parquet]"')):
        lines_of("a.parquet")


@pytest.fixture
def shards():
    Path("corpus/more").mkdir(parents=True)
    for name, text in zip(("2", "10", "more/1", "more/2"), LINES, strict=True):
        Path(f"corpus/{name}.txt").write_text(text, encoding="utf-8")
    Path("corpus/_temporary").mkdir()
    write_files(plain=each("{0}"), **{"corpus/README.md": "Kettles", "corpus/.index": "x"})
    Path("corpus/_temporary/3.txt").write_text("half a line")


def test_shards_come_in_a_fixed_order(shards, command, result_of):
    listed = ["corpus/2.txt", "corpus/10.txt", "corpus/more/1.txt", "corpus/more/2.txt"]
    for text in (
        "corpus",
        "corpus/**/*.txt",
        "[corpus/*.txt,corpus/more]",
        listed,
        Path("corpus").rglob("[12]*.txt"),
    ):
        assert lines_of(text) == LINES
    assert lines_of(listed[::-1]) == LINES[::-1]
    expected = rnnlm_jax.train_ngram(DataConfig("plain"), NgramConfig(2, "witten_bell")).model.fingerprint()
    command(f"{NGRAM} -m data.train=[corpus/*.txt,corpus/more],corpus,plain out=sweep")
    assert [rnnlm_jax.load(job).fingerprint() for job in Path("sweep").glob("*/")] == [expected] * 3


def test_a_run_on_a_glob_resumes_from_another_folder(shards, command, monkeypatch, tmp_path):
    command("train data.train=corpus/**/*.txt data.valid=plain model.hidden=12 train.max_epochs=1 out=run")
    monkeypatch.chdir("corpus")
    command(f"train out={tmp_path / 'run'} resume=true train.max_epochs=2")


def test_shards_that_would_give_a_wrong_model_are_refused(shards, command):
    assert "is held out" in command(f"{NGRAM} data.train=corpus data.test=corpus/2.txt", 2)
    assert "No file matches" in command(f"{NGRAM} data.train=corpus/*.gz", 2)
    assert "is an input" in command(f"{NGRAM} data.train=corpus arpa=corpus/2.txt", 2)
    with pytest.raises(UserError, match=r"3\.txt does not exist"):
        lines_of(["corpus/2.txt", "corpus/3.txt"])
    for names in (["train.txt", "test.txt"], ["a.en", "a.fr"]):
        write_files(**{f"corpus/{name}": "a b" for name in names})
        assert "different texts" in command(f"{NGRAM} data.train=corpus", 2)
        for name in names:
            Path("corpus", name).unlink()


@pytest.mark.parametrize("name", ["text", "a.csv", "scored"])
def test_a_short_last_shard_is_read_as_the_one_before(name):
    *first, last = STORED[name].splitlines()
    write_files(**{f"1{name}": "\n".join(first), f"2{name}": last})
    assert lines_of(f"*{name}") == LINES


PAIRS = list(zip(FRENCH, LINES, strict=True))
STORED_PAIRS = {
    "a.jsonl": json_lines({"id": "1", "translation": {"en": en, "fr": fr}} for fr, en in PAIRS),
    "a.csv": table([["en", "fr"], *(pair[::-1] for pair in PAIRS)]),
    "a.tsv": table([["target", "score", "source"], *([en, 0.5, fr] for fr, en in PAIRS)], delimiter="\t"),
    "a.tmx": tmx(*({"EN-GB": f"<bpt>&lt;b></bpt><hi>{en}</hi>", "fr-FR": f"{fr}\n"} for fr, en in PAIRS)),
    "named.csv": table([["English", "French", "ok?"], *([en, fr, "yes"] for fr, en in PAIRS)]),
    "found": json_lines({"source": f"site{'s' * len(en)}", "en": en, "fr": fr} for fr, en in PAIRS),
    "numbered": "".join(f"{at}\t{fr}\t{at + 7}\t{en}\n" for at, (fr, en) in enumerate(PAIRS)),
}


def sides_of(name, *arguments):
    return [
        side.read_text("utf-8").splitlines() for side in split_pairs(open_text(name, "pairs"), *arguments)
    ]


@pytest.mark.parametrize("name", STORED_PAIRS)
def test_pairs_are_found_in_either_order(name):
    write_files(**{name: STORED_PAIRS[name]})
    assert sides_of(name, None, ["fr", "en"]) == [FRENCH, LINES]
    if name not in ("a.tsv", "numbered", "named.csv"):
        assert sides_of(name, None, ["en", "fr"]) == sides_of(name, ["en", "fr"]) == [LINES, FRENCH]


def test_a_first_pair_is_no_header_and_other_languages_are_refused():
    write_files(pairs="Fuente\tSource\nla casa\tthe house\n", other=STORED_PAIRS["a.jsonl"])
    assert sides_of("pairs", None, ["es", "en"]) == [["Fuente", "la casa"], ["Source", "the house"]]
    with pytest.raises(UserError, match="which are not es and en"):
        sides_of("other", None, ["es", "en"])


def test_records_that_do_not_line_up_are_not_scored():
    def records(texts, ids="abcd"):
        return json_lines({"id": name, "text": text} for name, text in zip(ids, texts, strict=True))

    broken = [[text.replace(" ", "\n", at == where) for at, text in enumerate(LINES)] for where in (0, 1)]
    write_files(
        refs=records(LINES),
        renamed=records(LINES[::-1], "dcbz"),
        first=records(broken[0]),
        second=records(broken[1]),
    )
    for hyp, refs, message in (("renamed", "refs", "share most ids"), ("first", "second", "Record 1 has 2")):
        with pytest.raises(UserError, match=message):
            rnnlm_jax.score_translations(hyp, [refs], metrics=["wer"])


def test_a_tmx_file_names_its_encoding_and_its_source():
    write_files(a_tmx=f'<?xml version="1.0" encoding="utf-16"?>{STORED_PAIRS["a.tmx"]}'.encode("utf-16"))
    assert sides_of("a.tmx") == [FRENCH, LINES] and lines_of("a.tmx", "en") == LINES


def test_an_attention_model_reads_both_sides_from_one_file():
    write_files(fr=each("{0}", FRENCH), en=each("{0}"))
    pairs = [{"fr": fr.replace(" ", "\n", 1), "en": en} for fr, en in PAIRS]
    pq.write_table(pa.table({"translation": pairs}), "a.parquet")
    plain = DataConfig("en", "en", source=rnnlm_jax.SourceConfig("fr", "fr"))
    stored = DataConfig(
        "a.parquet",
        "a.parquet",
        field="en",
        source=rnnlm_jax.SourceConfig("a.parquet", "a.parquet", field="fr"),
    )
    assert load_pairs(stored, False).train.fingerprint() == load_pairs(plain, False).train.fingerprint()
    stored.source.field = "en"
    with pytest.raises(UserError, match="the same field"):
        load_pairs(stored, False)


def test_an_experiment_reads_shards_of_either_kind():
    write_files(a_tmx=STORED_PAIRS["a.tmx"], b_csv=STORED_PAIRS["a.csv"])
    for number, (fr, en) in enumerate(PAIRS):
        write_files(**{f"part{number}.fr": fr, f"part{number}.en": en})
    keys = {"parallel.train": "part*", "parallel.dev": "[a.tmx,b.csv]", "parallel.test": "[part1,part0]"}
    texts = read_texts(rnnlm_jax.experiment_config(overrides=keys | {"source": "fr", "target": "en"}))
    assert [list(side) for side in texts.sides["train"]] == [FRENCH, LINES]
    assert [list(texts.target(part)) for part in ("dev", "test")] == [2 * LINES, LINES[1::-1]]
