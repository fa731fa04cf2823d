"""`task=` in the commands that read a text and train nothing."""

import pytest

from rnnlm_jax.cli.main import main
from tests.helpers import write_files
from tests.stored import STORED

NGRAM = STORED / "ngram_v1"


def test_mixing_takes_the_validation_text_and_scoring_the_test_text(result_of):
    recorded = result_of(NGRAM)
    assert main("mix", [f"lms=[{NGRAM},{NGRAM}]", "task=demo", "out=mixed"]) == 0
    assert result_of("mixed")["perplexity"] == pytest.approx(recorded["valid"]["perplexity"])
    for split, keys in (("test", []), ("valid", ["split=valid"])):
        assert main("eval", [f"lm={NGRAM}", "task=demo", *keys, f"out={split}"]) == 0
        assert result_of(split)["perplexity"] == pytest.approx(recorded[split]["perplexity"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["task=demo", "text=other.txt"], "left out with task=demo"),
        (["task=demo", "split=train"], "valid or test"),
        (["text=other.txt", "split=valid"], "left out without task="),
        (["task=my task.yaml"], "has no data.test"),
    ],
)
def test_a_text_that_is_named_twice_or_not_at_all_is_refused(keys, message, capsys):
    write_files(**{"my task_yaml": "data: {train: other.txt}\n"})
    assert main("eval", [f"lm={NGRAM}", *keys]) == 2
    assert message in capsys.readouterr().err
