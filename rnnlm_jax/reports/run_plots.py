"""Pictures that compare runs. A run's number is its row in the table."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, NullLocator, StrMethodFormatter

from rnnlm_jax.core.plots import log_perplexity_axis
from rnnlm_jax.reports.runs import Run, figure_name, in_order, is_number, shown

_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
_LONGEST_LABEL = 48


def against_key(runs: Sequence[Run], key: str, others: Sequence[str]) -> Figure:
    """Quality and any speed over `key`, with a line for each combination of the `others`."""
    measures = [("valid_perplexity" if runs[0].dev_bleu is None else "dev_bleu", _quality(runs[0]))]
    if has_speeds := all(run.words_per_second is not None for run in runs):
        measures.append(("words_per_second", "words/s"))
    figure, panels = _figure(len(measures))
    values = {shown(value): value for value in sorted((run.settings[key] for run in runs), key=in_order)}
    numeric = all(map(is_number, values.values()))
    positions = values if numeric else {text: index for index, text in enumerate(values)}
    # A search draws values from an interval, and varies other keys with them, so no line joins those.
    drawn = any(_rounded(value) != shown(value) for value in values.values())
    style = "o" if drawn else "o-" if numeric else "o:"
    lines = defaultdict(list)
    for run in runs:
        lines[_label(run, others)].append(run)
    for axes, (measure, title) in zip(panels, measures, strict=True):
        for index, members in enumerate(lines.values()):
            points = sorted((positions[shown(run.settings[key])], getattr(run, measure)) for run in members)
            colour = _COLOURS[index] if len(lines) <= len(_COLOURS) else "grey"
            axes.plot(*zip(*points, strict=True), style, color=colour, markersize=4)
        if numeric and 0 < 4 * min(positions.values()) <= max(positions.values()):
            axes.set_xscale("log")
            # The default labels are TeX, which the pages do not interpret.
            axes.xaxis.set_major_formatter(LogFormatter())
            axes.xaxis.set_minor_formatter(LogFormatter())
        if (len(positions) <= 12 and not drawn) or not numeric:
            slanted = {"rotation": 20, "ha": "right"} if sum(map(len, positions)) > 40 else {}
            axes.set_xticks(list(positions.values()), [_short(text) for text in positions], **slanted)
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel=shown(key), ylabel=title)
    if has_speeds:
        panels[1].set_ylim(0, 1.05 * panels[1].get_ylim()[1])
        panels[1].yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if others and len(lines) <= len(_COLOURS):
        _legend(figure, panels[0].lines, list(lines))
    return figure


def unbeaten(runs: Sequence[Run]) -> list[Run]:
    """The Pareto front: the runs that no other beats in both perplexity and speed, fastest first."""
    front = []
    lowest = math.inf
    for run in sorted(runs, key=lambda run: (-(run.words_per_second or 0), run.valid_perplexity)):
        if run.valid_perplexity is not None and run.valid_perplexity < lowest:
            front.append(run)
            lowest = run.valid_perplexity
    return front


def trade_off(numbered: dict[int, Run]) -> Figure:
    """Perplexity against speed, with a line through the Pareto front."""
    figure, (axes,) = _figure(1)
    front = unbeaten(list(numbered.values()))
    for runs, style, colour in ((numbered.values(), "o", "darkgrey"), (front, "o-", _COLOURS[0])):
        axes.plot(
            [run.words_per_second for run in runs],
            [run.valid_perplexity for run in runs],
            style,
            color=colour,
        )
    for number, run in numbered.items():
        if len(numbered) <= 50 or run in front:
            place = (run.words_per_second, run.valid_perplexity)
            axes.annotate(str(number), place, xytext=(5, 5), textcoords="offset points", fontsize=9)
    axes.set(xlabel="words/s", ylabel=_quality(front[0]))
    axes.margins(0.08)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return figure


def learning_curves(numbered: dict[int, Run], keys: Sequence[str]) -> Figure:
    """Validation perplexity by epoch and by time, with the best runs in colour and any others in grey."""
    figure, panels = _figure(2)
    first = next(iter(numbered.values()))
    field = f"valid_{first.measure}"
    by_merit = sorted(numbered, key=lambda n: min(epoch[field] for epoch in numbered[n].epochs))
    colours = dict(zip(sorted(by_merit[: len(_COLOURS)]), _COLOURS, strict=False))
    lines = {}
    for axes, measure in zip(panels, ("epoch", "seconds"), strict=True):
        for number in reversed(by_merit):
            points = [(epoch[measure], epoch[field]) for epoch in numbered[number].epochs]
            colour = colours.get(number, "lightgrey")
            (lines[number],) = axes.plot(
                *zip(*points, strict=True), "o-", color=colour, markersize=2.5, lw=1.2
            )
        axes.set(xlabel=measure, ylabel=f"{_quality(first)} (log scale)")
        axes.set_xlim(left=0)
        log_perplexity_axis(axes)
    labels = [f"{n}: {_label(numbered[n], keys) or _short(shown(numbered[n].name))}" for n in colours]
    _legend(figure, [lines[number] for number in colours], labels)
    return figure


def _quality(run: Run) -> str:
    return figure_name(run.measure)


def _figure(panels: int) -> tuple[Figure, list[Any]]:
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    for axes in figure.subplots(1, panels, squeeze=False)[0]:
        axes.grid(alpha=0.3)
        axes.ticklabel_format(useOffset=False)
    return figure, figure.axes


def _legend(figure: Figure, lines: Sequence[Any], labels: list[str]) -> None:
    columns = max(min(150 // (max(map(len, labels)) + 8), len(labels)), 1)
    figure.set_figheight(figure.get_figheight() + 0.2 * math.ceil(len(labels) / columns))
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def _label(run: Run, keys: Sequence[str]) -> str:
    return ", ".join(f"{shown(key)}={_short(_rounded(run.settings[key]))}" for key in keys)


def _rounded(value: Any) -> str:
    """A setting as it is typed, but to six significant digits."""
    return shown(float(f"{value:.6g}") if isinstance(value, float) else value)


def _short(text: str) -> str:
    """Shorten a label from the left, since paths differ at their ends."""
    return text if len(text) <= _LONGEST_LABEL else f"…{text[-_LONGEST_LABEL:]}"
