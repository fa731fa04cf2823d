"""One table, for a terminal, a spreadsheet, a paper or a page. What users named stays text in all."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from tabulate import tabulate

from rnnlm_jax.core.files import as_spreadsheet_text
from rnnlm_jax.reports.runs import is_number, shown


@dataclass(frozen=True)
class Column:
    key: str  # its heading in CSV
    heading: str
    values: Sequence[Any]
    style: str | None = None  # the format spec of figures, which may be missing; None for settings
    texts: Sequence[str] | None = None  # to show in place of the values

    @property
    def numeric(self) -> bool:
        return all(value is None or is_number(value) for value in self.values)

    @property
    def cells(self) -> list[str]:
        if self.texts is not None:
            return list(self.texts)
        if self.style is None:
            return [shown(value) for value in self.values]
        return ["" if value is None else shown(format(value, self.style)) for value in self.values]


def as_text(columns: Sequence[Column], layout: str = "simple") -> str:
    return tabulate(
        zip(*(column.cells for column in columns), strict=True),
        [shown(column.heading) for column in columns],
        layout,
        colalign=["right" if column.numeric else "left" for column in columns],
        disable_numparse=True,
    )


def as_latex(columns: Sequence[Column]) -> str:
    """A LaTeX table, which needs the package booktabs."""
    table = as_text(columns, "latex_booktabs").replace("±", r"$\pm$").replace("|", r"\textbar{}")
    # At the start of a row, these would be read as an argument of the line break before them.
    return re.sub(r"(?m)^( *)([\[*])", r"\1{\2}", table) + "\n"


def as_csv(columns: Sequence[Column]) -> str:
    def cell(value: Any) -> Any:
        return value if value is None or is_number(value) else as_spreadsheet_text(shown(value))

    text = io.StringIO()
    rows = zip(*([column.key, *column.values] for column in columns), strict=True)
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def as_html(columns: Sequence[Column], marked_row: int | None = None) -> str:
    def cells(column: Column) -> list[str]:
        kind = "number" if column.numeric else "text"
        return [
            f'<th class="{kind}" scope="col"><button>{escape(shown(column.heading))}</button></th>',
            *(
                f'<td class="{kind}" data-value="{value if is_number(value) else ""}">{escape(text)}</td>'
                for value, text in zip(column.values, column.cells, strict=True)
            ),
        ]

    head, *rows = map("".join, zip(*map(cells, columns), strict=True))
    body = (
        f'<tr class="{"marked" if index == marked_row else ""}">{row}</tr>' for index, row in enumerate(rows)
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table>"
