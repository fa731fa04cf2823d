"""An experiment's report: one page, and its tables as CSV and LaTeX."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from html import escape
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.files import write_text
from rnnlm_jax.core.machine import hardware_in_words
from rnnlm_jax.experiment import result_plots, what_was_run
from rnnlm_jax.experiment.config import ExperimentConfig
from rnnlm_jax.experiment.result_plots import SIGNIFICANT, Fields, label_of
from rnnlm_jax.experiment.scores import WITH_INTERVALS
from rnnlm_jax.experiment.systems import TRANSLATION
from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.metrics.ngrams import bleu
from rnnlm_jax.reports import page
from rnnlm_jax.reports.runs import shown
from rnnlm_jax.reports.tables import Column, as_csv, as_html, as_latex, as_text

PAGE_FILE, TABLES_FOLDER = "report.html", "tables"
PRODUCTS = (PAGE_FILE, f"{TABLES_FOLDER}/*.csv", f"{TABLES_FOLDER}/*.tex")
_EXAMPLES = 8
_NEWS_COLUMNS = (
    ("news_dev_bleu", "news dev BLEU", ".2f"),
    ("news_bleu", "news BLEU", ".2f"),
    ("news_gain", "news gain", "+.2f"),
    ("news_p_value", "p", ".3f"),
)
_STAGES = {
    "alignment": "aligning words",
    "phrases": "building the phrase table",
    "tuples": "cutting tuples and learning patterns",
    "moses": "building the phrase table",
    "text": "n-gram models",
    "ngram": "n-gram models",
    "network": "networks",
    "mixture": "mixtures",
    "attention": "attention models",
    "news": "decoding, rescoring and tuning on the news",
    "pretrained": "rescoring and tuning",
    "translator": "tuning the translator",
    "lists": "making the N-best lists",
    "system": "rescoring and tuning",
    "scores": "test metrics",
}


class Changed(NamedTuple):
    """Two systems' names, and their test translations."""

    baseline: str
    name: str
    before: list[str]
    after: list[str]


def write_report(
    folder: Path,
    config: ExperimentConfig,
    result: Fields,
    texts: Texts,
    changed: Changed,
    curves: Fields,
) -> str:
    """Write the page and the tables, and return a plain table for the terminal.

    `curves` has each mixture's perplexity by λ, under its row's name.
    """
    tables = _tables(result)
    for name, columns in tables.items():
        write_text(folder / TABLES_FOLDER / f"{name}.csv", as_csv(columns))
        write_text(folder / TABLES_FOLDER / f"{name}.tex", as_latex(columns))
    subject = Path(config.parallel.train).name if config.parallel.train else config.data.corpus
    title = f"Rescoring {' to '.join(map(shown, texts.languages))} ({shown(subject)})"
    parts = [*_sections(curves, config, result, texts, tables), *_examples(texts, changed)]
    write_text(folder / PAGE_FILE, page.page(title, parts))
    rows = _all_rows(result)
    table = as_text(
        [
            _column(rows, "name", "system"),
            _column(rows, "perplexity", "dev perplexity", ".3f"),
            *(
                column
                for column in tables["bleu"]
                if column.key in ("dev_bleu", "test_bleu", "gain", "p_value")
            ),
            *(column for column in tables.get("news", ()) if column.key in ("news_bleu", "news_gain")),
        ]
    )
    return "\n".join([table, *result["cautions"]])


def _all_rows(result: Fields) -> list[Fields]:
    return result["rows"] + result["further_rows"]


def _column(rows: Sequence[Fields], key: str, heading: str, style: str = "s") -> Column:
    return Column(key, heading, [row[key] for row in rows], style)


def _tables(result: Fields) -> dict[str, list[Column]]:
    rows = [
        row
        | {
            f"{name}_{end}": row[f"test_{name}_interval"][at]
            for name in WITH_INTERVALS
            for at, end in enumerate(("low", "high"))
        }
        for row in _all_rows(result)
    ]

    def table(rows: list[Fields], *figures: tuple[str, str, str]) -> list[Column]:
        names = [Column("lm", "model", list(map(label_of, rows)), "s"), _column(rows, "order", "order", "d")]
        if any(row["bptt"] not in (None, row["order"]) for row in rows):
            names.append(_column(rows, "bptt", "BPTT", "d"))
        if len({row["smoothing"] for row in rows} - {None}) > 1:
            names.append(_column(rows, "smoothing", "smoothing"))
        return names + [_column(rows, *figure) for figure in figures]

    seconds = Counter[str]()
    for stage in result["stages"]:
        seconds[_STAGES[stage["stage"].partition("-")[0]]] += stage["seconds"]
    mixture_columns = [("lambda", "lambda", ".2f")] if any(row["lm"] == "mixture" for row in rows) else []
    counts = ("sentences", "words", "vocabulary", "unknown_words")
    return {
        "corpus": [
            *(_column(result["corpus"], key, key) for key in ("part", "language")),
            *(_column(result["corpus"], key, key.replace("_", " "), ",d") for key in counts),
        ],
        "perplexity": table(
            [row for row in rows if row["perplexity"] or row.get("test_word_perplexity")],
            *mixture_columns,
            ("perplexity", "dev perplexity", ".3f"),
            ("test_perplexity", "test perplexity", ".3f"),
            *(
                [("test_word_perplexity", "test, per word", ".3f")]
                if "test_word_perplexity" in rows[0]
                else []
            ),
        ),
        "bleu": table(
            rows,
            ("dev_bleu", "dev BLEU", ".2f"),
            ("test_bleu", "test BLEU", ".2f"),
            ("bleu_low", "95% from", ".2f"),
            ("bleu_high", "to", ".2f"),
            ("gain", "gain", "+.2f"),
            ("p_value", "p", ".3f"),
        ),
        **({"news": table(rows, *_NEWS_COLUMNS)} if "news_bleu" in rows[0] else {}),
        "metrics": table(
            rows,
            *(
                column
                for name, style in (("nist", ".3f"), ("meteor", ".2f"))
                for column in (
                    (f"test_{name}", name.upper(), style),
                    (f"{name}_low", "95% from", style),
                    (f"{name}_high", "to", style),
                )
            ),
            ("test_chrf", "chrF", ".2f"),
            *((f"test_{name}", name.upper(), ".2f") for name in ("ter", "wer", "per", "ser")),
        ),
        "networks": what_was_run.networks_table(result),
        "timings": [
            Column("work", "work", [*seconds, "all"], "s"),
            Column("seconds", "seconds", [*seconds.values(), sum(seconds.values())], ",.1f"),
        ],
    }


def _sections(
    curves: Fields, config: ExperimentConfig, result: Fields, texts: Texts, tables: dict[str, list[Column]]
) -> Iterator[str]:
    def table(name: str, marked: int | None = None) -> str:
        return page.scrolling(as_html(tables[name], marked))

    def bleu_picture(rows: list[Fields], key: str, title: str, labels: list[str]) -> str:
        return page.picture(partial(result_plots.bleu_against, rows, key, title, labels), f"BLEU by {title}")

    rows = _all_rows(result)
    ngram, rescored = result["best_ngram"], result["best_rescored"]
    yield page.paragraph(
        f"Chosen on dev, the best n-gram system is {ngram['name']}, with a test BLEU of "
        f"{ngram['test_bleu']:.2f}. The best one with a neural language model is {rescored['name']}, with "
        f"{rescored['test_bleu']:.2f}: {rescored['gain']:+.2f} on the n-gram of its lists, with p = "
        f"{rescored['p_value']:.3f}."
    )
    for row in (row for row in rows if row["lm"] == TRANSLATION):
        means = "one of them in the search" if row["beam"] else "attention models too, which see the source"
        yield page.paragraph(
            f"With {means}, {row['name']} has {row['test_bleu']:.2f}: {row['gain']:+.2f}, with p = "
            f"{row['p_value']:.3f}."
        )
    if config.data.corpus == "demo" and config.parallel.train is None:
        yield page.paragraph(
            "The demo corpus is synthetic, so these figures say nothing about real text.", "caution"
        )
    yield from what_was_run.section(config, result)
    yield page.heading("BLEU")
    usual = [
        row
        for row in rows
        if row["bptt"] in (None, row["order"]) and row["smoothing"] in (None, config.usual_smoothing)
    ]
    yield bleu_picture(usual, "order", "order", list(map(label_of, usual)))
    yield page.paragraph(
        "Bars are 95% intervals from 1,000 resamples of the test sentences. The gain and p are against the "
        f"n-gram of the same first pass, by a paired bootstrap; a hollow mark has p of {SIGNIFICANT} or "
        f"more. "
        "Neither covers the chance in training and tuning. The marked row has the highest dev BLEU. "
        f"{result['signature']}"
    )
    if texts.is_raw:
        yield page.paragraph(
            "Test scores are of the detokenised translations, against the references as they were given. "
            "Dev BLEU is of tokenised text. In this folder, this gives the marked row's test scores:"
        )
        options = texts.raw_options
        flags = (
            "" if options.tokenize == "13a" else f" -tok {options.tokenize}"
        ) + " -lc --chrf-lowercase" * bool(options.lowercase)
        files = f"{' '.join(result['references'])} -i {result['best']['translations']}"
        yield f"<pre>{escape(f'sacrebleu {files} -m bleu chrf ter -w 2{flags}')}</pre>"
    yield table("bleu", [row["name"] for row in rows].index(result["best"]["name"]))
    if "news" in tables:
        yield page.heading("Another domain")
        yield page.paragraph(
            "The same models, with all weights but λ tuned again on the news's dev text. The marked row has "
            "the highest BLEU there."
        )
        yield table("news", int(np.argmax([row["news_dev_bleu"] for row in rows])))
    mixtures = [row for row in rows if row["lm"] == "mixture"]
    if config.more_bptt:
        plotted = [
            row
            for row in mixtures
            if (row["order"], row["smoothing"]) == (ngram["order"], config.usual_smoothing)
        ]
        yield page.heading("Longer BPTT")
        yield bleu_picture(
            plotted, "bptt", "steps of BPTT", [f"mixture with the {ngram['order']}-gram"] * len(plotted)
        )
    if config.more_smoothings:
        plotted = [row for row in mixtures if row["bptt"] in (None, row["order"])]
        yield page.heading("Smoothings")
        yield bleu_picture(plotted, "order", "order", [f"mixture with {row['smoothing']}" for row in plotted])
    yield page.heading("Perplexity")
    yield from (page.paragraph(note, "caution") for note in result["cautions"])
    if mixtures:
        yield page.picture(
            partial(result_plots.perplexities, [row for row in result["rows"] if row["perplexity"]], curves),
            "Perplexity by order and by λ",
        )
    remark = "λ is fitted on dev." if mixtures else "They compare only at one k, which sets the vocabulary."
    if "test_word_perplexity" in rows[0]:
        remark += (
            " Those per word count unknown words too, and are per word of the reference as it was given."
        )
    yield page.paragraph(f"Perplexities count </s> and leave out unknown words. {remark}")
    yield table("perplexity")
    yield page.heading("Other metrics, on test")
    yield page.paragraph("Higher is better for NIST, METEOR and chrF, and lower for the error rates.")
    yield table("metrics")
    yield page.heading("Corpus")
    yield page.paragraph(_corpus_summary(config, result, texts))
    yield table("corpus")
    yield page.heading("Timings")
    yield page.paragraph(_timings_summary(result))
    yield table("timings")


def _corpus_summary(config: ExperimentConfig, result: Fields, texts: Texts) -> str:
    dropped = result["dropped"]
    sentences = [
        f"Of {texts.lines['train']:,} training pairs, {dropped['empty']:,} empty, {dropped['overlong']:,} "
        f"overlong and {dropped['unequal']:,} very unequal ones were dropped."
    ]
    for part in texts.held_out:
        sentences.append(f"{texts.lines[part]:,} were held out for {part}.")
    if config.max_sentences:
        sentences.append(f"Dev and test are cut to their first {config.max_sentences:,} sentences.")
    if config.more_refs.test:
        sentences.append(f"Test has {len(texts.references['test'])} references.")
    for name in ("phrase_pairs", "tuples", "patterns"):
        if result[name]:
            sentences.append(f"There are {result[name]:,} {name.replace('_', ' ')}.")
    return " ".join(sentences)


def _timings_summary(result: Fields) -> str:
    text = f"On {hardware_in_words(result['hardware'] | {'platform': 'cpu'})}. Compiling is included."
    stages = result["stages"]
    if any(stage["stage"] == "network-given" for stage in stages):
        text += " The given network's training is not."
    if reused := sum(stage["reused"] for stage in stages):
        text += f" {reused} of the {len(stages)} stages were reused, and count with their earlier times."
    return text


def _examples(texts: Texts, systems: Changed) -> Iterator[str]:
    baseline, name, before, after = systems
    sides = [list(side.texts()) for side in texts.sides["test"]]
    if texts.is_raw:
        sides = [texts.as_given("test", index) for index in range(len(sides))]
    measure = texts.measures("test").fast_bleu()
    old, new = (measure.statistics(np.arange(len(before)), lines) for lines in (before, after))
    # What each change alone does to the whole text's BLEU.
    gains = bleu(old.sum(axis=0) - old + new) - bleu(old.sum(axis=0))
    changed = sum(map(str.__ne__, before, after))
    yield page.heading("What rescoring changed")
    yield page.paragraph(
        f"From {baseline} to {name}, {changed:,} of the {len(before):,} test translations "
        f"changed: {(gains > 1e-9).sum():,} raise BLEU and {(gains < -1e-9).sum():,} lower it. "
        "These move it most."
    )
    for title, signed in (("For the better", gains), ("For the worse", -gains)):
        chosen = [index for index in np.argsort(-signed, kind="stable")[:_EXAMPLES] if signed[index] > 1e-9]
        yield f"<h3>{title}</h3>" + ("" if chosen else page.paragraph("None."))
        for index in chosen:
            corpus_lines = zip(
                ("source", "reference")[-len(sides) :], (escape(side[index]) for side in sides), strict=True
            )
            marked = zip(("before", "after"), _differences(before[index], after[index]), strict=True)
            yield page.definitions({"line": str(index + 1), **dict(corpus_lines), **dict(marked)})


def _differences(*texts: str) -> list[str]:
    """Both texts as HTML, each with the words that the other lacks marked."""
    old, new = (text.split(" ") for text in texts)
    marked: tuple[list[str], list[str]] = [], []
    for kind, *places in SequenceMatcher(None, old, new).get_opcodes():
        for parts, words in zip(
            marked, (old[places[0] : places[1]], new[places[2] : places[3]]), strict=True
        ):
            if html := escape(" ".join(words)):
                parts.append(html if kind == "equal" else f"<mark>{html}</mark>")
    return [" ".join(parts) for parts in marked]
