"""`report`: a folder of runs as a table and a page."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.files import user_path, write_text
from rnnlm_jax.core.machine import hardware_in_words
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.reports import page, run_plots
from rnnlm_jax.reports.config import ReportArguments
from rnnlm_jax.reports.grid import Cell, cells_of, grid_columns, note_on_seeds
from rnnlm_jax.reports.runs import (
    Run,
    cautions,
    figure_name,
    find_runs,
    is_number,
    leading_keys,
    measures_of,
    outcomes_of,
    shown,
)
from rnnlm_jax.reports.tables import Column, as_csv, as_html, as_latex, as_text
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.training.selection import BLEU, best_of, why_incomparable

PAGE_FILE = "report.html"
CSV_FILE = "runs.csv"
GRID_FILES = {"valid": "grid.tex", "test": "grid_test.tex"}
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
        page: The HTML report. runs.csv, result.json and any grid.tex lie beside it.
        best: The entry of `runs` with the lowest validation perplexity or, of experiments, the highest dev
            BLEU. None if no run has finished, or if the runs do not compare.

    Example:
        >>> (run,) = rnnlm_jax.report("my-run", "comparison").runs
        >>> run["name"], run["status"], run["vocabulary_size"]
        ('my-run', 'finished', 12)
    """

    runs: list[dict[str, Any]]
    table: str
    page: Path
    best: dict[str, Any] | None = None


@takes(ReportArguments)
def report(arguments: ReportArguments) -> Report:
    """Compare training runs by perplexity and speed, in a table and a page of plots, and name the best.

    Returns:
        A `Report`.

    Example:
        >>> result = rnnlm_jax.report("my-run", "comparison")
        >>> len(result.runs), result.best["name"], result.page.name
        (1, 'my-run', 'report.html')
    """
    source = user_path(arguments.runs)
    found_runs = find_runs(source)
    folder = OutputFolder(arguments.out, "report", [CSV_FILE, PAGE_FILE, *GRID_FILES.values()])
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
    best_path = best_of(outcomes_of(found_runs))
    best = next((index for index, run in enumerate(found_runs) if run.path == best_path), None)
    best_entry = None if best is None else entries[best]
    measure = measures_of(found_runs)[0]
    cells = cells_of([run for run in found_runs if run.measure == measure])
    grids = _grids(cells, measure)
    parts = [
        *_overview(found_runs, columns, notes, best),
        *_grid_sections(grids, cells, measure),
        *_pictures(found_runs, measure),
    ]
    with folder:
        write_text(folder.staged(CSV_FILE), csv)
        write_text(folder.staged(PAGE_FILE), page.page(title, parts))
        for split, grid in grids.items():
            remarks = [f"{_capitalized(figure_name(measure, split))}. {note_on_seeds(cells)}"]
            remarks += filter(None, [why_incomparable(outcomes_of(found_runs))])
            comments = "".join(f"% {remark}\n" for remark in remarks)
            write_text(folder.staged(GRID_FILES[split]), comments + as_latex(grid))
        grid_entries = [cell.as_dict() for cell in cells]
        folder.commit({"runs": entries, "best": best_entry, "grid": grid_entries, "cautions": notes})
    errors = [f"Run {number}: {shown(run.error)}" for number, run in enumerate(found_runs, 1) if run.error]
    lines = [as_text([column for column in columns if column.key != "error"]), *errors, *notes]
    if best is not None:
        lines.append(f"Best: {shown(found_runs[best].name)}. {_verdict(found_runs, best)}")
    return Report(entries, "\n".join(lines), folder.path / PAGE_FILE, best_entry)


def _verdict(runs: list[Run], best: int) -> str:
    measure = runs[best].measure
    extreme = "highest" if measure == BLEU else "lowest"
    value = format(runs[best].figure("valid"), _style(measure))
    return f"Run {best + 1} has the {extreme} {figure_name(measure)}, {value}."


def _style(measure: str) -> str:
    return ".2f" if measure == BLEU else ".3f"


def _capitalized(text: str) -> str:
    return text[0].upper() + text[1:]


def _grids(cells: list[Cell], measure: str) -> dict[str, list[Column]]:
    return {
        split: grid_columns(cells, split, figure_name(measure, split), _style(measure))
        for split in GRID_FILES
        if any(cell.summary(split)[0] is not None for cell in cells)
    }


def _entry(run: Run) -> dict[str, Any]:
    fields = {key: value for key, value in asdict(run).items() if key not in ("job", "outcome")}
    if run.measure == BLEU:
        return fields | {"path": str(run.path)}
    named = {key.replace("perplexity", run.measure): value for key, value in fields.items()}
    return dict.fromkeys(fields) | named | {"path": str(run.path)}


def _columns(runs: list[Run]) -> list[Column]:
    keys = list(runs[0].settings)
    entries = [_entry(run) for run in runs]
    measures = [
        (f"{text}_{measure}", f"{text} {spoken(measure)}", ".3f")
        for measure in measures_of(runs)
        if measure != BLEU
        for text in ("valid", "test")
    ]
    if BLEU in measures_of(runs):
        measures += [
            ("system", "system", "s"),
            ("dev_bleu", "dev BLEU", ".2f"),
            ("test_bleu", "test BLEU", ".2f"),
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


def _overview(runs: list[Run], columns: list[Column], notes: list[str], best: int | None) -> Iterator[str]:
    summary = f"{sum(run.status == 'finished' for run in runs)} of {len(runs)} runs finished."
    if best is not None:
        summary += f" {_verdict(runs, best)} It is {shown(runs[best].name)}."
    yield page.paragraph(f"{summary} Click a heading to sort.")
    yield from (page.paragraph(note, "caution") for note in notes)
    yield page.scrolling(as_html(columns, best))


def _grid_sections(grids: dict[str, list[Column]], cells: list[Cell], measure: str) -> Iterator[str]:
    for split, grid in grids.items():
        yield page.heading(_capitalized(figure_name(measure, split)))
        yield page.paragraph(f"{note_on_seeds(cells)} {GRID_FILES[split]} has this table in LaTeX.")
        yield page.scrolling(as_html(grid))


def _pictures(runs: list[Run], measure: str) -> Iterator[str]:
    name = "BLEU" if measure == BLEU else spoken(measure)
    comparable = {number: run for number, run in enumerate(runs, 1) if run.measure == measure}
    done = {number: run for number, run in comparable.items() if is_number(run.figure("valid"))}
    timed = {number: run for number, run in done.items() if run.words_per_second is not None}
    finished = list((timed or done).values())
    keys = leading_keys(finished)
    for key in keys:
        title = f"{_capitalized(name)}{' and speed' if timed else ''} by {shown(key)}"
        others = [other for other in keys if other != key]
        yield page.heading(title)
        yield page.picture(partial(run_plots.against_key, finished, key, others), title)
    if len(timed) > 1:
        yield page.heading(f"{name.capitalize()} against speed")
        yield page.paragraph("Lower and further right is better. No run beats those on the line in both.")
        yield page.picture(partial(run_plots.trade_off, timed), f"Validation {name} against words per second")
    if started := {number: run for number, run in comparable.items() if run.epochs}:
        yield page.heading("Learning curves")
        draw = partial(run_plots.learning_curves, started, leading_keys(list(started.values())))
        yield page.picture(draw, f"Validation {name} by epoch and by seconds")
    if measure == BLEU:
        yield page.paragraph(
            "An experiment's BLEU is that of its best system on dev. Its own report has the others."
        )
        return
    remarks = ["The figures count </s> and leave out unknown words."]
    if timed:
        remarks.append(
            "Words/s and seconds include making the input, but not compiling, validating or saving."
        )
    machines = dict.fromkeys(hardware_in_words(run.hardware) for run in finished if run.hardware)
    yield page.paragraph(" ".join([*remarks, *(f"Hardware: {shown(machine)}." for machine in machines)]))
