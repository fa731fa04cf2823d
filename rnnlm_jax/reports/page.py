"""A self-contained HTML page of tables and pictures."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape

import matplotlib
from matplotlib.figure import Figure

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 72rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2rem 0 .3rem }
img { width: 100% }
pre { background: #f3f5f8; padding: .6rem .8rem; white-space: pre-wrap; user-select: all }
.scroll { overflow-x: auto }
.caution { background: #fff6dd; border-left: 4px solid #e0a800; padding: .4rem .8rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; border-bottom: 1px solid #d9dee5; vertical-align: top }
th button { all: unset; cursor: pointer }
th button:focus-visible { outline: 2px solid #1f77b4 }
th[aria-sort=ascending] button::after { content: " \\25B2" }
th[aria-sort=descending] button::after { content: " \\25BC" }
.number { text-align: right }
.text { text-align: left }
dl { display: grid; grid-template-columns: 6rem minmax(0, 1fr);
  border-top: 1px solid #d9dee5; padding-top: .6rem }
dt { color: #5b6675 }
dd { margin: 0; text-align: left }
.marked { background: #e8f2fb; font-weight: 600 }
"""
_SORTING = """
for (const heading of document.querySelectorAll("th")) heading.onclick = () => {
  const body = heading.closest("table").tBodies[0], sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((...rows) => {
    const [a, b] = rows.map(row => row.cells[heading.cellIndex]);
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
    const numbers = a.dataset.value && b.dataset.value;
    return sign * (numbers ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent));
  }));
};
"""


def page(title: str, parts: Iterable[str]) -> str:
    """A whole HTML document, from `parts` that are HTML already."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n<body><h1>{escape(title)}</h1>\n"
        + "\n".join(parts)
        + f"\n<script>{_SORTING}</script></body></html>\n"
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def definitions(entries: dict[str, str]) -> str:
    """A list of terms, with explanations that are HTML already."""
    items = (f'<dt>{escape(term)}</dt><dd dir="auto">{html}</dd>' for term, html in entries.items())
    return f"<dl>{''.join(items)}</dl>"


def scrolling(html: str) -> str:
    return f'<div class="scroll">{html}</div>'


def picture(draw: Callable[[], Figure], description: str) -> str:
    image = io.BytesIO()
    # Dollar signs start no formula. Text stays text, since a browser has glyphs that Matplotlib lacks.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        draw().savefig(image, format="svg")
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img alt="{escape(description)}" src="{source}">'
