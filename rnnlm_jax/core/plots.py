"""Pictures, drawn without a display."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, StrMethodFormatter

from rnnlm_jax.core.files import replacing


def plot_learning_curve(validations: Sequence[Mapping[str, float]], measure: str, path: Path) -> None:
    """Plot each epoch's training and validation `measure`, such as `train_perplexity`."""
    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    epochs = [record["epoch"] for record in validations]
    for key, label in (
        (f"train_{measure}", "training (during the epoch)"),
        (f"valid_{measure}", "validation"),
    ):
        axes.plot(epochs, [record[key] for record in validations], marker="o", markersize=3.5, label=label)
    best = min(validations, key=lambda record: record[f"valid_{measure}"])
    label = f"best: {best[f'valid_{measure}']:.5g}"
    axes.plot(best["epoch"], best[f"valid_{measure}"], "k*", markersize=11, label=label)
    axes.set(xlabel="epoch", ylabel=f"{measure.replace('_', '-')} (log scale)", title="Learning curve")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=epochs[-1] >= 2))
    log_perplexity_axis(axes)
    _finish(figure, path)


def plot_scaling(
    across: str, lines: Mapping[str, Sequence[tuple[int, float, float, float]]], path: Path
) -> None:
    """Plot words/s against the size `across`. Each point is (size, rate, slowest sample, fastest sample)."""
    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        sizes, rates, slowest, fastest = np.array(sorted(points)).T
        spread = np.abs([rates - slowest, fastest - rates])
        drawn = axes.errorbar(sizes, rates, spread, marker="o", markersize=4, capsize=3, label=label)
        if across == "devices" and len(sizes) > 1:
            axes.plot(sizes, rates[0] * sizes / sizes[0], ":", color=drawn.lines[0].get_color())
    ticks = sorted({point[0] for points in lines.values() for point in points})
    if across == "devices" and len(ticks) > 1:
        axes.plot([], [], "k:", label="perfect scaling")
    elif ticks[-1] >= 4 * ticks[0]:
        axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set(
        xlabel=across.replace("_", " "), ylabel="words/s", title="Training speed, with the range of samples"
    )
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    _finish(figure, path)


def plot_mixing(
    curve: Sequence[tuple[float, float]], chosen: tuple[float, float], names: Sequence[str], path: Path
) -> None:
    """Perplexity by the weight of the first of two models."""
    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*curve, strict=True))
    axes.plot(*chosen, "k*", markersize=11, label=f"λ = {chosen[0]:.4f}: {chosen[1]:.5g}")
    first, second = (name if len(name) <= 50 else f"…{name[-49:]}" for name in names)
    axes.set_xlabel(f"λ, the weight of {first}\n1 - λ is that of {second}", parse_math=False)
    axes.set(ylabel="perplexity (log scale)", title="Mixing two models")
    log_perplexity_axis(axes)
    _finish(figure, path)


def plot_tuning(
    values: np.ndarray, round_ends: Sequence[int], label: str, is_maximised: bool, path: Path
) -> None:
    """Plot the objective at the start and at each evaluation. New lists come after each of `round_ends`."""
    figure = Figure(figsize=(7, 4.2), dpi=120, layout="constrained")
    axes = figure.subplots()
    rounds = np.split(values, [end + 1 for end in round_ends[:-1]])
    best = np.concatenate(
        [(np.maximum if is_maximised else np.minimum).accumulate(segment) for segment in rounds]
    )
    axes.plot(values, ".", color="0.7", markersize=2, label="each point tried")
    axes.plot(best, drawstyle="steps-post", label="best on the lists so far")
    axes.plot(0, values[0], "k*", markersize=11, label=f"start: {values[0]:.2f}")
    for number, end in enumerate(round_ends[:-1]):
        axes.axvline(
            end, color="k", linestyle=":", linewidth=0.8, label=None if number else "new lists drawn"
        )
    margin = max(np.ptp(best), 0.1)
    axes.set_ylim(
        best.min() - margin * (0.5 if is_maximised else 0.1),
        best.max() + margin * (0.1 if is_maximised else 0.5),
    )
    axes.set(xlabel="evaluations", ylabel=label, title="Tuning")
    _finish(figure, path, legend_at="lower right" if is_maximised else "upper right")


def log_perplexity_axis(axes: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers as its labels."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 10 * low:
        # A log axis has too few ticks within one decade.
        axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))


def _finish(figure: Figure, path: Path, legend_at: Any = "best") -> None:
    figure.axes[0].grid(alpha=0.3)
    figure.axes[0].legend(loc=legend_at)
    with replacing(path) as scratch:
        figure.savefig(scratch)
