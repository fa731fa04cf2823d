"""A sweep's figures as a grid, such as hidden size by classes. Only seeds are ever averaged."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rnnlm_jax.reports.runs import Run, in_order, is_number, shown
from rnnlm_jax.reports.tables import Column

_SEED = "seed"
# The first of these that was swept goes across. All other keys go down.
_ACROSS = ("model.classes", "ngram.smoothing")
_INNERMOST = "model.hidden"


@dataclass(frozen=True)
class Cell:
    """Finished runs that differ only in their seeds, or else one run."""

    settings: dict[str, Any]
    runs: list[Run]

    def summary(self, split: str) -> tuple[float | None, float | None]:
        """The mean and the sample standard deviation of the runs' `valid` or `test` figures."""
        values = [value for run in self.runs if (value := run.figure(split)) is not None]
        if len(values) < len(self.runs):
            return None, None
        # A run that diverged must show in its cell.
        if len(values) == 1 or not all(map(math.isfinite, values)):
            return sum(values) / len(values), None
        return statistics.fmean(values), statistics.stdev(values)

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"settings": self.settings, "runs": [run.name for run in self.runs]}
        for split in ("valid", "test"):
            fields[f"{split}_mean"], fields[f"{split}_standard_deviation"] = self.summary(split)
        return fields


def cells_of(runs: Sequence[Run]) -> list[Cell]:
    """Group the finished runs. There is no grid of runs that are alike, or of several kinds."""
    finished = [run for run in runs if run.outcome and run.outcome.value is not None]
    if len({run.kind for run in finished}) != 1 or not finished[0].settings:
        return []
    groups: dict[str, dict[Any, Run]] = defaultdict(dict)
    for run in finished:
        assert run.outcome is not None
        # Runs that were typed alike can still differ, if a default or a text changed between them.
        identity = [sorted(_without_seed(keys).items()) for keys in (run.settings, run.config)]
        # A repeat of a seed is no further sample.
        groups[shown([identity, run.outcome.basis])].setdefault(run.config.get(_SEED), run)
    members = [list(by_seed.values()) for by_seed in groups.values()]
    return [Cell(_without_seed(group[0].settings), group) for group in members]


def _without_seed(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key != _SEED}


def grid_columns(cells: Sequence[Cell], split: str, heading: str, style: str) -> list[Column]:
    """The table of the `valid` or `test` figures. `heading` names them if no key goes across."""
    keys = list(cells[0].settings)
    across = next((key for key in _ACROSS if key in keys), None) if len(keys) > 1 else None
    down = sorted((key for key in keys if key != across), key=lambda key: key == _INNERMOST)
    rows: dict[Any, dict[str, Cell]] = defaultdict(dict)
    taken = Counter[Any]()
    for cell in sorted(cells, key=lambda cell: in_order(cell.settings.get(across or ""))):
        label = tuple(in_order(cell.settings[key]) for key in down)
        title = _title(across, cell.settings[across]) if across else heading
        # A second cell with the same settings gets a row of its own.
        rows[label, taken[label, title]][title] = cell
        taken[label, title] += 1
    ordered = [rows[label] for label in sorted(rows)]
    seeds = max(len(cell.runs) for cell in cells)
    columns = [Column(key, key, [next(iter(row.values())).settings[key] for row in ordered]) for key in down]
    for title in dict.fromkeys(title for _, title in taken):
        means = [row[title].summary(split)[0] if title in row else None for row in ordered]
        texts = [_text(row[title], split, style, seeds) if title in row else "" for row in ordered]
        columns.append(Column(title, title, means, style, texts))
    return columns


def note_on_seeds(cells: Sequence[Cell]) -> str:
    counts = {len(cell.runs) for cell in cells}
    if counts == {1}:
        return "Each figure is of one run."
    fewer = ", or over the n that finished" if len(counts) > 1 else ""
    return f"Mean ± sample standard deviation over {max(counts)} seeds{fewer}."


def _title(key: str, value: Any) -> str:
    return f"{key.rpartition('.')[2]}={shown(value)}" if is_number(value) or value is None else shown(value)


def _text(cell: Cell, split: str, style: str, seeds: int) -> str:
    mean, deviation = cell.summary(split)
    if mean is None:
        return ""
    text = format(mean, style)
    if deviation is not None:
        text += f" ± {deviation:{style}}"
    if len(cell.runs) < seeds:
        text += f" (n={len(cell.runs)})"
    return text
