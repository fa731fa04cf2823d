"""Log-linear weights: reading, applying and saving them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import mul
from pathlib import Path

from rnnlm_jax.errors import UserError
from rnnlm_jax.files import PathLike, read_versioned, reading, write_json
from rnnlm_jax.rescoring.hypothesis import Features, Hypothesis, finite, parse_features
from rnnlm_jax.rescoring.lines import Lines, gathered, thot_header

log = logging.getLogger(__name__)

WEIGHTS_FILE = "weights.json"
FORMAT = "rnnlm-jax weights"
VERSION = 1
TOTAL, LENGTH = "total", "Length0"
_OLD_MOSES_SECTIONS = {"[weight-d]": "d", "[weight-l]": "lm", "[weight-t]": "tm", "[weight-w]": "w"}


def is_added(name: str) -> bool:
    """Whether rescoring gives features this name. None has `_`, which Moses takes for a sparse one."""
    return bool(re.fullmatch(r"(RNNLM|BackLM|BiLM|NgramLM|MixLM|Length)\d+", name))


@dataclass(frozen=True)
class Weights:
    """A feature that they do not name has the weight 0. `of_decoder` if they are another toolkit's."""

    total: float = 1.0
    features: Features = field(default_factory=dict)
    of_decoder: bool = False

    def score(self, hypothesis: Hypothesis) -> float:
        score = self.total * hypothesis.total
        if self.features:
            for name, values in hypothesis.features.items():
                score += sum(map(mul, self.features.get(name, ()), values))
        return score

    def as_dict(self) -> dict[str, float | list[float]]:
        return {TOTAL: self.total} | {name: w if len(w) > 1 else w[0] for name, w in self.features.items()}

    def save(self, folder: Path) -> None:
        stored = {"format": FORMAT, "version": VERSION, TOTAL: self.total, "features": self.features}
        write_json(folder / WEIGHTS_FILE, stored)


def column_weights(weights: Weights, names: list[str]) -> list[float]:
    """For columns with these `names`, where a feature with several values has as many columns."""
    unused = {name: iter(weights.features.get(name, ())) for name in names}
    return [next(unused[name], 0.0) for name in names]


class FeatureCensus:
    """Which features some hypotheses have."""

    def __init__(self) -> None:
        self.widths: dict[str, int] = {}
        self._hypotheses, self._sets = 0, Counter[str]()

    def count(self, hypotheses: Iterable[Hypothesis]) -> None:
        for names, hypothesis in {tuple(h.features): h for h in hypotheses}.items():
            self.widths |= {name: len(values) for name, values in hypothesis.features.items()}
            self._hypotheses += 1
            self._sets.update(names)

    def check_widths(self, weights: Weights) -> None:
        for name, values in weights.features.items():
            if self.widths.get(name, len(values)) != len(values):
                raise UserError(
                    f"weights= has {len(values)} value(s) for {name}, and the hypotheses have "
                    f"{self.widths[name]}. Give the weights of this system."
                )

    def check(self, weights: Weights) -> None:
        """Once all hypotheses are counted."""
        self.check_widths(weights)
        # Moses weighs its unknown-word penalty without listing it.
        absent = [
            n for n in weights.features if n not in self.widths and not n.startswith("UnknownWordPenalty")
        ]
        sparse = any(count < self._hypotheses for count in self._sets.values())
        may_be_absent = weights.features.keys() & self.widths.keys() and not any(map(is_added, absent))
        if absent:
            problem = (
                f"weights= names {len(absent):,} feature(s) that no hypothesis has: {listed(absent)}. "
                f"They have {len(self.widths):,}: {listed(self.widths) or 'none'}."
            )
            if not (may_be_absent and (sparse or all("_" in name for name in absent))):
                raise UserError(
                    f"{problem} Give this system's weights, and the lm= that they were tuned with."
                )
            log.warning(f"{problem} Taking them for sparse features.")
        bare = [name for name in self.widths if name not in weights.features and name != LENGTH]
        if weights.of_decoder and bare:
            log.warning(f"weights= has none for {len(bare):,} feature(s), which get 0: {listed(bare)}.")


def listed(names: Iterable[object]) -> str:
    names = list(names)
    return ", ".join(map(str, names[:12])) + ", ..." * (len(names) > 12)


def read_weights(path: PathLike, encoding: str) -> Weights:
    """From a tuning run's folder, a moses.ini, a file with a Thot header, or lines of `name value`."""
    path = Path(path).expanduser()
    if path.is_dir() or path.name == WEIGHTS_FILE:
        file = path / WEIGHTS_FILE if path.is_dir() else path
        if not file.is_file():
            raise UserError(f"There is no {file}. Give a folder that rnnlm-tune wrote, or a moses.ini.")
        stored = read_versioned(file, VERSION, ("format", TOTAL, "features"))
        with reading(file):
            features = {name: [finite(str(w)) for w in values] for name, values in stored["features"].items()}
            return Weights(finite(str(stored[TOTAL])), features)
    lines = Lines(path, encoding)
    with lines.located():
        features = _decoders_weights(lines)
    if not features:
        raise UserError(f"{path} holds no weights. Give a folder that rnnlm-tune wrote, or a moses.ini.")
    total = features.pop(TOTAL, [0.0])[0]
    return Weights(total, features, of_decoder=not total)


def _decoders_weights(lines: Lines) -> Features:
    pairs: list[tuple[str, float]] = []
    section = None
    opening = [line.strip() for line in islice(lines, 2)]
    if opening and opening[0][0] == "#" and re.match(r"[-\d.]|$", "".join(opening[1:])):
        return gathered(thot_header(next(iter(lines))))
    for line in lines:
        if not (line := line.partition(" #")[0].strip()) or line[0] == "#":
            continue
        if line[0] == "[":
            section = line
        elif section in _OLD_MOSES_SECTIONS:
            pairs += [(_OLD_MOSES_SECTIONS[section], finite(value, "weight")) for value in line.split()]
        elif section in (None, "[weight]"):
            name, *values = line.split()
            features = parse_features(
                line if "=" in name or name[-1] == ":" else f"{name}= {' '.join(values)}"
            )[0]
            pairs += [(name, value) for name, values in features.items() for value in values]
    return gathered(pairs)
