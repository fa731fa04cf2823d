"""Merging the lists of several rounds of decoding, whose totals were made under different weights."""

import logging
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rnnlm_jax.hypotheses.formats.entries import Entry
from rnnlm_jax.hypotheses.formats.list_reader import identity
from rnnlm_jax.hypotheses.nbest import NBest, best_of_each

log = logging.getLogger(__name__)

MAX_RECOVERED_WEIGHTS = 100
_HYPOTHESES_PER_WEIGHT = 10
# Decoders print about six digits of a total in the hundreds.
_TOLERANCE = 0.02


class Merged(NamedTuple):
    entries: list[Entry]  # by sentence, without those whose words and features have come before
    latest_choices: list[Entry]  # each sentence's best in the last list that has it
    totals_compare: bool


def merge(lists: Iterable[Iterable[Entry]]) -> Merged:
    """Totals compare if the lists agree on shared hypotheses, or if the last's weights can be recovered."""
    distinct: dict[tuple[int, str, str], Entry] = {}
    choices: dict[int, Entry] = {}
    totals_compare = True
    for entries in lists:
        last = list(entries)
        own = {identity(entry): entry for entry in reversed(last)}
        best = {entry.sentence: entry for entry in sorted(last, key=lambda entry: -entry.total)[::-1]}
        if best.keys() & choices.keys():
            pairs = [(own[key].total, distinct[key].total) for key in own.keys() & distinct.keys()]
            agree = (math.isclose(*pair, rel_tol=1e-4, abs_tol=1e-3) for pair in pairs)
            totals_compare &= bool(pairs) and all(agree)
        for entry in last:
            distinct.setdefault(identity(entry), entry)
        choices |= best
    merged = sorted(distinct.values(), key=lambda entry: entry.sentence)
    if not totals_compare and (totals := _totals_as_in(last, merged)) is not None:
        log.info("The lists' totals differ by round, so all are made again under the last list's weights.")
        for entry, total in zip(merged, totals.tolist(), strict=True):
            entry.set_total(own[key].total if (key := identity(entry)) in own else round(total, 4))
        totals_compare = True
    return Merged(merged, list(choices.values()), totals_compare)


def recovered_weights(differences: np.ndarray, total_differences: np.ndarray) -> np.ndarray:
    """The weights that best explain how totals differ within each sentence, by robust least squares."""
    # A penalty that is not listed moves a few totals far. They must not bias the fit.
    row_weights = np.ones(len(differences))
    for _ in range(10):
        weights = np.linalg.lstsq(row_weights[:, None] * differences, row_weights * total_differences)[0]
        row_weights = (np.abs(differences @ weights - total_differences) + 1e-3) ** -0.5
    return weights


def _totals_as_in(last: list[Entry], entries: list[Entry]) -> np.ndarray | None:
    """The totals that the decoder of the `last` list would give the `entries`, if it determines them."""
    lists, known = NBest.of_entries([*last, *entries]), len(last)
    columns = len(lists.column_names())
    if not 0 < columns <= min(MAX_RECOVERED_WEIGHTS, known // _HYPOTHESES_PER_WEIGHT):
        return None
    best_rows = best_of_each(lists.sentences[:known], lists.totals[:known])
    sentences = np.unique(lists.sentences)
    if len(best_rows) < len(sentences):
        return None
    best = best_rows[np.searchsorted(sentences, lists.sentences)]
    features = lists.matrix()
    differences = features - features[best]
    seen = differences[:known]
    weights = recovered_weights(seen, (lists.totals - lists.totals[best])[:known])
    totals = lists.totals[best] + differences @ weights
    # Where the last list's features hardly vary, their weights are open.
    _, spreads, directions = np.linalg.svd(seen, full_matrices=False)
    reach = np.abs(differences @ directions.T).max(axis=0)
    is_exact = np.abs(totals - lists.totals)[:known].max() < _TOLERANCE
    return totals[known:] if is_exact and (reach <= 20 * spreads + 1e-6).all() else None
