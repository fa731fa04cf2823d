"""The arguments of `report`."""

from rnnlm_jax.core.arguments import Arguments, out_setting
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.settings import required


class ReportArguments(Arguments):
    runs: PathLike = required(
        "FOLDER", "A folder with runs anywhere below it, finished or not, such as a sweep's."
    )
    out: PathLike | None = out_setting("report.html, runs.csv, grid.tex and result.json")
