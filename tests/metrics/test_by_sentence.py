"""chrF++, and each sentence's scores."""

import csv
from pathlib import Path

import pytest
import sacrebleu

import rnnlm_jax
from tests.helpers import write_files, zipf_text

HYPOTHESES = [*zipf_text(30, 1).splitlines(), "It is (nearly) on.", "Yes.", ""]
REFERENCES = [[*zipf_text(30, seed).splitlines(), "It is on, nearly.", "Yes.", "No."] for seed in (2, 3)]


def test_the_scores_equal_sacrebleus():
    result = rnnlm_jax.score_translations(
        HYPOTHESES,
        REFERENCES,
        metrics=["chrfpp", "bleu", "ter"],
        per_sentence=True,
        options=rnnlm_jax.MetricOptions("13a"),
    )
    metrics = {
        "chrfpp": sacrebleu.CHRF(word_order=2),
        "bleu": sacrebleu.BLEU(effective_order=True),
        "ter": sacrebleu.TER(),
    }
    assert result.scores["chrfpp"] == pytest.approx(
        metrics["chrfpp"].corpus_score(HYPOTHESES, REFERENCES).score
    )
    assert result.signatures["chrfpp"] == str(metrics["chrfpp"].get_signature())
    for name, metric in metrics.items():
        expected = [
            metric.sentence_score(line, lines).score
            for line, *lines in zip(HYPOTHESES, *REFERENCES, strict=True)
        ]
        assert result.by_sentence[name] == pytest.approx(expected)


def test_the_table_has_every_metric_and_the_utterances(command):
    write_files(hyp="utt1 a b c\n=utt2 a b\n", ref="=utt2 a b\nutt1 a b d\n")
    command("metrics hyp=hyp refs=ref baseline=ref keyed=true per_sentence=true out=out")
    first, second = csv.DictReader(Path("out/sentences.tsv").read_text().splitlines(), delimiter="\t")
    assert (first["id"], first["wer"], first["baseline_wer"], first["ser"]) == (
        "utt1",
        "33.3333",
        "0.0000",
        "100.0000",
    )
    assert (second["id"], second["bleu"], len(second)) == ("'=utt2", "100.0000", 19)
