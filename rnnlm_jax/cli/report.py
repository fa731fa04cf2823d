"""Compare runs, such as those of a sweep.

usage: rnnlm-report runs=FOLDER [out=FOLDER]

  runs=   a folder with runs anywhere below it, finished or not
  out=    for report.html, runs.csv, grid.tex and result.json (default: a new folder under outputs/)

The page names the best run on the validation text. It shows the grid of settings, with the mean and
spread over seeds; perplexity and words/s over each setting, and their trade-off; and the learning curves."""

from dataclasses import dataclass

from rnnlm_jax.cli.app import given, run_command
from rnnlm_jax.cli.destination import destination
from rnnlm_jax.cli.overrides import compose
from rnnlm_jax.reports.runs_page import report


@dataclass
class ReportKeys:
    runs: str | None = None
    out: str | None = None
    overwrite: bool = False


def _run(arguments: list[str]) -> None:
    keys = compose("report", ReportKeys(), arguments)
    with destination(keys.out, "report") as out:
        result = report(given(keys.runs, "runs=FOLDER"), out.folder)
        print(result.table)
        out.show("Report:", result.page)


def main(arguments: list[str] | None = None) -> int:
    return run_command(_run, __doc__, arguments)
