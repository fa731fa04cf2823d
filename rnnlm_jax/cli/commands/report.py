"""Compare runs, such as those of a sweep.

usage: rnnlm-report runs=FOLDER [out=FOLDER]

The page names the best run on the validation text. It shows the grid of settings, with the mean and
spread over seeds; perplexity and words/s over each setting, and their trade-off; and the learning curves."""

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.reports.config import ReportArguments
from rnnlm_jax.reports.runs_page import report

Keys = ReportArguments


def run(keys: Keys) -> None:
    with destination(keys.out, "report") as out:
        result = report(keys.runs, out.folder)
        print(result.table)
        out.show("Report:", result.page)
