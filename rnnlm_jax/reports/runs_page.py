"""`report`: a folder of runs as a table and a page."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rnnlm_jax.core.files import PathLike, user_path, write_text
from rnnlm_jax.core.machine import hardware_in_words
from rnnlm_jax.core.output import OutputFolder
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.reports import page, run_plots
from rnnlm_jax.reports.runs import Run, cautions, find_runs, is_number, leading_keys, shown
from rnnlm_jax.reports.tables import Column, as_csv, as_html, as_text

PAGE_FILE = "report.html"
CSV_FILE = "runs.csv"
_FIGURES = (
    ("words_per_second", "words/s", ",.0f"),
    ("devices", "devices", "d"),
    ("seconds", "seconds", ",.1f"),
)


@dataclass(frozen=True)
class Report:
    """The comparison of runs that `report` made.

    Attributes:
        runs: Each run's `name`, `status`, `settings` and figures, as in result.json. Perplexities are per
            token, with `</s>` and without unknown words. The figures are None until a run has finished.
        table: The runs as text for a terminal.
        page: The HTML report. runs.csv and result.json lie beside it.

    Example:
        >>> (run,) = rnnlm_jax.report("my-run", "comparison").runs
        >>> run["name"], run["status"], run["vocabulary_size"]
        ('my-run', 'finished', 12)
    """

    runs: list[dict[str, Any]]
    table: str
    page: Path


def report(runs: PathLike, out: PathLike | None = None) -> Report:
    """Compare training runs by perplexity and speed, in a table and a page of plots.

    Args:
        runs: A folder with runs anywhere below it, such as a sweep's.
        out: The folder to write into. By default, a temporary one.

    Returns:
        A `Report`.

    Example:
        >>> result = rnnlm_jax.report("my-run", "comparison")
        >>> len(result.runs), result.page.name
        (1, 'report.html')
    """
    source = user_path(runs)
    found_runs = find_runs(source)
    folder = OutputFolder(out, "report", [CSV_FILE, PAGE_FILE])
    columns = _columns(found_runs)
    notes = cautions(found_runs)
    entries = [_entry(run) for run in found_runs]
    csv = as_csv(columns)
    # Names are long, and say nothing more where the settings tell all runs apart.
    if len({str(run.settings) for run in found_runs}) == len(found_runs) and all(
        run.job for run in found_runs
    ):
        columns = [column for column in columns if column.key != "name"]
    columns = [column for column in columns if column.style is None or any(column.cells)]
    title = f"Runs in {shown(source.resolve().name)}"
    with folder:
        write_text(folder.staged(CSV_FILE), csv)
        write_text(folder.staged(PAGE_FILE), page.page(title, _sections(found_runs, columns, notes)))
        folder.commit({"runs": entries, "cautions": notes})
    errors = [f"Run {number}: {shown(run.error)}" for number, run in enumerate(found_runs, 1) if run.error]
    table = as_text([column for column in columns if column.key != "error"])
    return Report(entries, "\n".join([table, *errors, *notes]), folder.path / PAGE_FILE)


def _entry(run: Run) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(run).items() if key not in ("job", "valid_text")}
    named = {key.replace("perplexity", run.measure): value for key, value in fields.items()}
    return dict.fromkeys(fields) | named | {"path": str(run.path)}


def _columns(runs: list[Run]) -> list[Column]:
    keys = list(runs[0].settings)
    entries = [_entry(run) for run in runs]
    measures = [
        (f"{text}_{measure}", f"{text} {spoken(measure)}", ".3f")
        for measure in sorted({run.measure for run in runs})
        for text in ("valid", "test")
    ]
    return [
        Column("run", "run", range(1, len(runs) + 1)),
        Column("name", "name", [run.name for run in runs]),
        *(Column(key, key, [run.settings[key] for run in runs]) for key in keys),
        *(
            Column(key, heading, [entry.get(key) for entry in entries], style)
            for key, heading, style in (*measures, *_FIGURES)
            if key not in keys
        ),
        Column("epochs", "epochs", [run.epochs[-1]["epoch"] if run.epochs else None for run in runs], ".3g"),
        Column("status", "status", [run.status for run in runs]),
        Column("error", "error", [run.error for run in runs], "s"),
    ]


def _sections(runs: list[Run], columns: list[Column], notes: list[str]) -> Iterator[str]:
    measure = min(run.measure for run in runs)
    name = spoken(measure)
    comparable = {number: run for number, run in enumerate(runs, 1) if run.measure == measure}
    done = {number: run for number, run in comparable.items() if is_number(run.valid_perplexity)}
    best = min(done, key=lambda number: done[number].valid_perplexity or 0, default=None)
    summary = f"{sum(is_number(run.valid_perplexity) for run in runs)} of {len(runs)} runs finished."
    if best is not None:
        summary += f" Run {best} has the lowest validation {name}, {done[best].valid_perplexity:.3f}."
    yield page.paragraph(f"{summary} Click a heading to sort.")
    yield from (page.paragraph(note, "caution") for note in notes)
    yield page.scrolling(as_html(columns, None if best is None else best - 1))

    finished = list(done.values())
    keys = leading_keys(finished)
    for key in keys:
        title = f"{name.capitalize()} and speed by {shown(key)}"
        others = [other for other in keys if other != key]
        yield page.heading(title)
        yield page.picture(partial(run_plots.against_key, finished, key, others), title)
    if len(done) > 1:
        yield page.heading(f"{name.capitalize()} against speed")
        yield page.paragraph("Lower and further right is better. No run beats those on the line in both.")
        yield page.picture(partial(run_plots.trade_off, done), f"Validation {name} against words per second")
    if started := {number: run for number, run in comparable.items() if run.epochs}:
        yield page.heading("Learning curves")
        draw = partial(run_plots.learning_curves, started, leading_keys(list(started.values())))
        yield page.picture(draw, f"Validation {name} by epoch and by seconds")
    machines = dict.fromkeys(hardware_in_words(run.hardware) for run in finished if run.hardware)
    yield page.paragraph(
        "The figures count </s> and leave out unknown words. Words/s includes making the input, but not "
        "compiling, validating or saving; seconds include all of those."
        + "".join(f" Hardware: {shown(machine)}." for machine in machines)
    )
