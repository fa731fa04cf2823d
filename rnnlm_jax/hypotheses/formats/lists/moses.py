"""`id ||| words ||| features ||| total`, as Moses, Joshua, cdec and Marian write, and as we do."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rnnlm_jax.hypotheses.formats.entries import (
    BARE_STYLE,
    MOSES_STYLE,
    SEPARATOR,
    UNLABELLED,
    Entry,
    finite,
    plain_text,
)
from rnnlm_jax.hypotheses.formats.feature_parser import FeatureParser
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.store.kinds import RESULT
from rnnlm_jax.store.manifests import holds, read_manifest
from rnnlm_jax.text.transcripts import looks_like_id

NAME = "Moses, Joshua, cdec, Marian"
NBEST_FILE = "nbest.txt"


def recognises(opening: list[str]) -> bool:
    return any(line.count(SEPARATOR) >= 3 for line in (opening[0], opening[-1]))


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    earlier = earlier_result(lines.path)
    first_lines = lines.peek(1)
    # An earlier `rescore` appended these features' values to a list that has no labels.
    appended_names = earlier.get("unlabelled_features", [])
    utterance_of = {number: utterance for utterance, number in earlier.get("utterances", {}).items()}
    is_keyed = any(looks_like_id(line.split(SEPARATOR)[0].strip()) for line in first_lines)
    style = MOSES_STYLE
    parser = FeatureParser()
    for line in lines:
        fields = line.split(SEPARATOR)
        if len(fields) < 4:
            raise ValueError(
                f"expected id ||| words ||| features ||| total, and found {len(fields)} field(s)"
            )
        if is_keyed:
            sentence = reading.utterances.setdefault(fields[0].strip(), len(reading.utterances))
        else:
            sentence = whole_number(fields[0], "sentence id")
            if sentence in utterance_of:
                # Lists that are merged may have numbered their utterances differently.
                number = sentence if len(reading.config.nbest) == 1 else len(reading.utterances)
                sentence = reading.utterances.setdefault(utterance_of[sentence], number)
                fields[0] = f"{sentence} "
        if not reading.wants(sentence):
            continue
        # Marian puts alignments and word scores before the features.
        at = 2
        while (
            at + 2 < len(fields)
            and "=" in fields[at + 1]
            and "=" not in fields[at].replace("WordScores=", "")
        ):
            at += 1
        features, line_style = parser.parse(fields[at])
        style = style if line_style is None else line_style
        if style == BARE_STYLE:
            if len(features.get(UNLABELLED, ())) < len(appended_names):
                raise ValueError(f"the features {', '.join(appended_names)} are missing")
            features |= reversed([(name, [features[UNLABELLED].pop()]) for name in reversed(appended_names)])
        total = finite(fields[at + 1], "total")
        yield Entry(sentence, plain_text(fields[1], reading.subwords), features, total, fields, at, style)


def earlier_result(file: Path) -> dict[str, Any]:
    """The result.json beside a list that `rescore` wrote, with its models and utterance ids, or else {}."""
    if file.name != NBEST_FILE or not holds(file.parent, RESULT):
        return {}
    return read_manifest(file.parent, RESULT)
