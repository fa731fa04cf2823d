"""Thot's lists, a file for each sentence: reading them, and writing them again with added features."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rnnlm_jax.core.files import write_text
from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, UNLABELLED, Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.lines import Lines, gathered, thot_components, thot_header
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.weights import FeatureWeights

NAME = "Thot"


def recognises(opening: list[str]) -> bool:
    header_or_score = re.match(r"\s*(#|(-\d+|-?\d*\.\d+)(e[-+]\d+)?\s*\|\|\|)", opening[0])
    return bool(header_or_score) and opening[0].count(SEPARATOR) < 4


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    sentence = reading.file_number
    reading.thot_files[sentence] = lines.path
    if not reading.wants(sentence):
        return
    names: list[str] = []
    for line in lines:
        if line.lstrip().startswith("#"):
            names = [name for name, _ in thot_header(line)]
            continue
        if SEPARATOR not in line:
            raise ValueError("expected total ||| components ||| words")
        total, *middle, words = line.split(SEPARATOR)
        values = thot_components(middle[0], names) if middle and "->" not in middle[0] else []
        features = gathered(zip(names or [UNLABELLED] * len(values), values, strict=False))
        yield in_moses_format(sentence, words.strip(), features, finite(total, "total"), reading.subwords)


def write_thot_list(
    source: Lines,
    target: Path,
    names: list[str],
    rows: Sequence[Sequence[float]],
    weights: FeatureWeights | None,
) -> None:
    """Copy a Thot list with the features `names` added, and with new totals if there are `weights`.

    `rows` has each hypothesis's new total and then its values of the added features.
    """
    lines = []
    remaining = iter(rows)
    for line in source:
        if line.lstrip().startswith("#"):
            header = [*thot_header(line), *((name, 0.0) for name in names)]
            if weights is not None:
                # The old total's weight is shared out among the components that made it.
                new_weights = {name: iter(weights.features.get(name, ())) for name, _ in header}
                header = [(name, weights.total * old + next(new_weights[name], 0.0)) for name, old in header]
            named = header[0][0] != UNLABELLED
            items = (f"{name} {weight:.10g}" if named else f"{weight:.10g}" for name, weight in header)
            lines.append("# " + (" , " if named else " ").join(items))
            continue
        fields = line.split(SEPARATOR)
        total, *values = next(remaining)
        if len(fields) == 2 or "->" in fields[1]:
            fields.insert(1, "")
        if weights is not None:
            fields[0] = f"{total:.10g} "
        fields[1] = " ".join([fields[1].rstrip(), *(f"{value:.10g}" for value in values), ""])
        lines.append(SEPARATOR.join(fields))
    write_text(target, "".join(line + "\n" for line in lines))
