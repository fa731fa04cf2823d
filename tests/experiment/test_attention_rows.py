"""The row with the models that see the source, and the columns for another domain."""

import json
from pathlib import Path

import pytest
import sacrebleu

import rnnlm_jax
from rnnlm_jax.experiment.texts import read_news, read_texts
from rnnlm_jax.hypotheses.formats.arrays import load_lists
from tests.experiment.helpers import SMALL, TEXTS, lines_of, remade
from tests.helpers import last_wins, read_keys, write_files

ATTENTION = (
    'attention.models="[forward,backward,channel]" attention.hidden=8 attention.max_steps=5 attention.beam=6'
)


def bleu(translations, reference):
    return sacrebleu.corpus_bleu(lines_of(translations), [lines_of(reference)], tokenize="none").score


def test_a_finished_experiment_gains_the_row_and_the_news(copy, command, result_of):
    before = result_of("run")
    # The news has the two texts the other way round.
    printed = command(f"experiment out=run resume=true {ATTENTION} news.dev=test news.test=dev")
    result = result_of("run")
    assert all(
        name.startswith(("news-", "attention-", "system-translation", "text-pairs", "scores"))
        or "-search" in name
        for name in remade(result)
    )
    *others, rescoring, row = result["rows"]
    assert (rescoring["lm"], rescoring["beam"], row["beam"]) == ("translation", None, 6)
    assert [one["test_bleu"] for one in others] == [one["test_bleu"] for one in before["rows"]]
    assert (row["lm"], result["best_rescored"]["name"]) == ("translation", before["best_rescored"]["name"])
    assert row["name"] in printed
    assert row["test_bleu"] == pytest.approx(bleu(f"run/{row['translations']}", "test.<i>"))
    for one in result["rows"] + result["further_rows"]:
        assert one["news_bleu"] == pytest.approx(bleu(f"run/{one['news_translations']}", "dev.<i>"))
        on_dev = one["news_translations"].replace("-test/", "/")
        assert one["news_dev_bleu"] == pytest.approx(bleu(f"run/{on_dev}", "test.<i>"))
    assert "Another domain" in Path("run/report.html").read_text()
    kinds = [
        rnnlm_jax.load(f"run/stages/attention-{kind}").name for kind in ("forward", "backward", "channel")
    ]
    assert kinds == ["AttentionTM", "BackAttentionTM", "ChannelTM"]

    # Whichever system dev chose, translate with this one.
    description = Path("run/experiment.json")
    manifest = json.loads(description.read_text())
    systems = [manifest["system"], *manifest["system"]["others"]]
    manifest["system"] |= next(system for system in systems if system["name"] == row["name"]).copy()
    description.write_text(json.dumps(manifest))
    command("translate system=run text=test.x out=new")
    assert lines_of("new/best.txt") == lines_of(f"run/{row['translations']}")
    listed = [line.split(" ||| ")[:2] for line in lines_of("new/nbest.txt")]
    first, second = (
        load_lists(Path(f"run/stages/lists-{name}-test/lists.npz")) for name in (row["order"], "search")
    )
    own = [
        {
            (str(sentence), text.replace("|", "&#124;"))
            for sentence, text in zip(one.sentences, one.hypotheses, strict=True)
        }
        for one in (first, second)
    ]
    assert sorted(map(tuple, listed)) == sorted(own[0] | own[1])
    assert own[1] - own[0]
    command("translate system=run text=dev.x lm=run/stages/network-3 beam=5 out=inside")
    assert not result_of("inside")["system"].startswith("translation")


@pytest.mark.parametrize(
    ("keys", "has_source"),
    [([], True), (["attention.models=[]"], False), (["source=null"], False), (["source=absent"], False)],
)
def test_given_lists_get_the_source_only_if_there_is_one_to_use(copy, keys, has_source):
    given = last_wins(*TEXTS, *SMALL, "attention.models=[forward]", "nbest.dev=a", "nbest.test=b", *keys)
    assert read_texts(read_keys(given, "experiment")).has_source == has_source


def test_a_source_in_another_order_is_refused(copy):
    write_files(test_x="\n".join(lines_of("test.x")[::-1]))
    with pytest.raises(rnnlm_jax.UserError, match="does not match"):
        read_texts(read_keys(TEXTS, "experiment"))


def test_europarl_takes_its_news_if_it_is_there(copy, monkeypatch, caplog):
    texts = read_texts(read_keys(TEXTS, "experiment"))
    monkeypatch.setenv("RNNLM_DATA", ".")
    config = read_keys(["task=europarl"], "experiment")
    assert read_news(config, texts) is None
    assert "not tested on news" in caplog.text
    Path("newstest").mkdir()
    write_files(
        **{
            f"newstest/newstest{year}_{side}": f"{side} {year}\n"
            for year in (2012, 2013)
            for side in ("fr", "en")
        }
    )
    news = read_news(config, texts)
    assert [list(side) for part in ("dev", "test") for side in news.sides[part]] == [
        ["fr 2012"],
        ["en 2012"],
        ["fr 2013"],
        ["en 2013"],
    ]
    assert news.sides["train"] is texts.sides["train"]
