"""An experiment's pictures, from the rows of its result."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rnnlm_jax.core.plots import log_perplexity_axis

SIGNIFICANT = 0.05
# Of result.json, or of one of its rows.
Fields = dict[str, Any]


def label_of(row: Fields) -> str:
    names = {"ngram": "n-gram", "rnn": "RNN", "feedforward": "feed-forward", "translation": "with attention"}
    label = " beside ".join(names.get(part, part) for part in row["lm"].split("+")[::-1])
    if row["beam"]:
        return f"{label} in the search"
    return f"{label} of {row['units']}, k = {row['min_count']}" if row["min_count"] else label


def bleu_against(rows: Sequence[Fields], key: str, title: str, labels: Sequence[str]) -> Figure:
    """Dev and test BLEU against the rows' `key`, with a line for each distinct one of their `labels`."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    dev, test = figure.subplots(1, 2)
    lines = defaultdict(list)
    for row, label in zip(rows, labels, strict=True):
        lines[label].append(row)
    for index, (label, line_rows) in enumerate(lines.items()):
        line_rows.sort(key=lambda row: row[key])
        colour = f"C{index}"
        # Lines are shifted apart, so that their intervals do not overlap.
        places = [row[key] + 0.07 * (index - (len(lines) - 1) / 2) for row in line_rows]
        dev.plot(places, [row["dev_bleu"] for row in line_rows], "o-", color=colour, label=label)
        test.plot(places, [row["test_bleu"] for row in line_rows], color=colour)
        for place, row in zip(places, line_rows, strict=True):
            differs = row["p_value"] is None or row["p_value"] < SIGNIFICANT
            test.plot([place] * 2, row["test_bleu_interval"], "_-", color=colour, linewidth=1)
            test.plot(
                place, row["test_bleu"], "o", color=colour, markerfacecolor=colour if differs else "white"
            )
    for axes, name in ((dev, "dev"), (test, "test")):
        axes.set(xlabel=title, ylabel=f"{name} BLEU", xticks=sorted({row[key] for row in rows}))
        axes.set_xlim(min(row[key] for row in rows) - 0.4, max(row[key] for row in rows) + 0.4)
        _plain(axes)
    figure.legend(loc="outside lower center", ncols=len(lines) if len(lines) < 5 else 3, frameon=False)
    return figure


def perplexities(rows: Sequence[Fields], curves: Fields) -> Figure:
    """Dev perplexity by order, and each mixture's by λ."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    by_order, by_weight = figure.subplots(1, 2)
    for label in dict.fromkeys(map(label_of, rows)):
        points = [(row["order"], row["perplexity"]) for row in rows if label_of(row) == label]
        # A mixture may lie on one of its models.
        by_order.plot(*zip(*points, strict=True), "x--" if label == "mixture" else "o-", label=label)
    for index, row in enumerate(row for row in rows if row["lm"] == "mixture"):
        curve = curves[row["name"]]
        by_weight.plot(
            *zip(*curve, strict=True),
            color=f"C{index + 4}",
            label=f"order {row['order']}: λ = {row['lambda']:.2f}",
        )
        by_weight.plot(row["lambda"], row["perplexity"], "*", color=f"C{index + 4}", markersize=11)
    by_order.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for axes, title in ((by_order, "order"), (by_weight, "λ, the network's weight in the mixture")):
        axes.set(xlabel=title, ylabel="dev perplexity (log scale)")
        _plain(axes)
        log_perplexity_axis(axes)
        axes.legend(frameon=False)
    return figure


def _plain(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.ticklabel_format(useOffset=False)
