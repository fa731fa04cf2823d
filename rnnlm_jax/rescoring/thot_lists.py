"""Giving Thot its N-best files back, with the added features."""

from collections.abc import Sequence
from pathlib import Path

from rnnlm_jax.core.files import write_text
from rnnlm_jax.rescoring.hypothesis import SEPARATOR, UNLABELLED
from rnnlm_jax.rescoring.lines import Lines, thot_header
from rnnlm_jax.rescoring.weights import Weights


def write_thot_list(
    source: Lines, target: Path, names: list[str], rows: Sequence[Sequence[float]], weights: Weights | None
) -> None:
    """`rows` has each hypothesis's new total and then its values of the added `names`."""
    lines, remaining = [], iter(rows)
    for line in source:
        if line.lstrip().startswith("#"):
            header = [*thot_header(line), *((name, 0.0) for name in names)]
            if weights is not None:
                # The old total's weight is shared out among the components that made it.
                own = {name: iter(weights.features.get(name, ())) for name, _ in header}
                header = [(name, weights.total * old + next(own[name], 0.0)) for name, old in header]
            named = header[0][0] != UNLABELLED
            items = (f"{name} {weight:.10g}" if named else f"{weight:.10g}" for name, weight in header)
            lines.append("# " + (" , " if named else " ").join(items))
            continue
        fields, (total, *values) = line.split(SEPARATOR), next(remaining)
        if len(fields) == 2 or "->" in fields[1]:
            fields.insert(1, "")
        fields[0] = fields[0] if weights is None else f"{total:.10g} "
        fields[1] = " ".join([fields[1].rstrip(), *(f"{value:.10g}" for value in values), ""])
        lines.append(SEPARATOR.join(fields))
    write_text(target, "".join(line + "\n" for line in lines))
