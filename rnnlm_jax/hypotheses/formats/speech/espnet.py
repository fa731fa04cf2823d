"""ESPnet2's decoding folders: `logdir/output.JOB/RANKbest_recog/`, each with `text` and `score`."""

import re
from collections.abc import Iterator
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import in_numeric_order
from rnnlm_jax.hypotheses.formats.entries import Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.speech.tables import read_table, require_same_keys

_RANKS = "[0-9]*best_recog"


def files(folder: Path) -> list[Path]:
    """Empty if this is no such folder. It may also be `logdir`, or a single job's."""
    for within in ("", "output.*/", "logdir/output.*/"):
        if ranks := in_numeric_order(folder.glob(within + _RANKS)):
            return [rank / name for rank in ranks for name in ("text", "score")]
    return []


def read(paths: list[Path], reading: ListReading) -> Iterator[Entry]:
    """The total is ESPnet's score, and there are no other features."""
    encoding = reading.config.encoding
    hypotheses: dict[str, list[tuple[str, float]]] = {}
    jobs: dict[str, Path] = {}
    for text_file, score_file in zip(paths[::2], paths[1::2], strict=True):
        texts, scores = read_table(text_file, encoding, str), read_table(score_file, encoding, _score)
        require_same_keys({text_file: texts, score_file: scores})
        job = text_file.parents[1]
        for utterance, words in texts.items():
            if jobs.setdefault(utterance, job) != job:
                raise UserError(
                    f"The utterance {utterance} is in both {jobs[utterance]} and {job}. Remove the jobs that "
                    "are left from another run."
                )
            hypotheses.setdefault(utterance, []).append((words, scores[utterance]))
    for utterance, ranked in hypotheses.items():
        if reading.wants(sentence := reading.utterances.setdefault(utterance, len(reading.utterances))):
            yield from (
                in_moses_format(sentence, words, {}, score, reading.subwords) for words, score in ranked
            )


def _score(text: str) -> float:
    """A number, or a tensor as PyTorch prints it: tensor(-5.6, device='cuda:0')."""
    tensor = re.fullmatch(r"tensor\(([^,]*)(,.*)?\)", text)
    return finite(tensor[1] if tensor else text)
