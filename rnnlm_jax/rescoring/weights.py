"""Log-linear weights: reading, applying and saving them."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import mul
from pathlib import Path
from string import digits
from typing import Any, NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, read_versioned, reading, user_path, write_json
from rnnlm_jax.rescoring.hypothesis import Features, Hypothesis, finite, parse_features
from rnnlm_jax.rescoring.lines import Lines, gathered, thot_header

log = logging.getLogger(__name__)

WEIGHTS_FILE = "weights.json"
FORMAT = "rnnlm-jax weights"
VERSION = 1
TOTAL, LENGTH = "total", "Length0"
_JOSHUA_SETTING = re.compile(r"(tm|lm)\s*=\s*[A-Za-z]|(feature.?function|top.?n|mark.?oovs)\s*=")
_OLD_MOSES_SECTIONS = {"[weight-d]": "d", "[weight-l]": "lm", "[weight-t]": "tm", "[weight-w]": "w"}


def is_added(name: str) -> bool:
    """Whether rescoring gives features this name. None has `_`, which Moses takes for a sparse one."""
    return bool(re.fullmatch(r"(RNNLM|BackLM|BiLM|NgramLM|MixLM|Length)\d+", name))


class FeatureModel(NamedTuple):
    """What gave an added feature its values."""

    path: str
    fingerprint: str
    subwords: str


def feature_models(stored: dict[str, Any]) -> dict[str, FeatureModel]:
    """From weights.json or a result.json, which record them by feature."""
    models = stored.get("models", {}).items()
    return {
        name: FeatureModel(*(str(fields[key]) for key in FeatureModel._fields)) for name, fields in models
    }


@dataclass(frozen=True)
class Weights:
    """A feature that they do not name has the weight 0. `of_decoder` if they are another toolkit's.

    `models` are those that they were tuned with. The decoder does not list the `unlisted` features.
    """

    total: float = 1.0
    features: Features = field(default_factory=dict)
    of_decoder: bool = False
    models: dict[str, FeatureModel] = field(default_factory=dict)
    unlisted: frozenset[str] = frozenset()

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
        models = {name: model._asdict() for name, model in self.models.items()}
        write_json(folder / WEIGHTS_FILE, stored | ({"models": models} if models else {}))

    def matched_to(self, present: dict[str, FeatureModel]) -> "Weights":
        """Each weight under the name that its model's feature has here, with a warning where one differs."""
        names, free = {}, dict(present)
        # A model that is given twice keeps its place.
        for same_name in (True, False):
            for name, tuned in self.models.items():
                same = [other for other, model in free.items() if model.fingerprint == tuned.fingerprint]
                if name not in names and (
                    found := [other for other in same if other == name or not same_name]
                ):
                    names[name] = found[0]
                    del free[found[0]]
        # A weight whose name another model has taken gets the name that this one left.
        left = [name for name in names if name not in names.values()]
        for name in [name for name in self.features if name not in names and name in names.values()]:
            names[name] = next((n for n in left if n.rstrip(digits) == name.rstrip(digits)), left[0])
            left.remove(names[name])
        models = {names.get(name, name): model for name, model in self.models.items()}
        features = {names.get(name, name): values for name, values in self.features.items()}
        if unchecked := [name for name in models if name not in present]:
            log.warning(
                f"The lists do not record which models gave {listed(unchecked)}. The weights were tuned with "
                f"{listed(models[name].path for name in unchecked)}, in that order."
            )
        for name, model in present.items():
            if (tuned := models.get(name, model)).fingerprint != model.fingerprint:
                log.warning(
                    f"The weight of {name} was tuned with the model {tuned.path}, as it was then, and is now "
                    f"given to a different model, {model.path}. Unless that is meant, give that "
                    "lm=, or tune again."
                )
            if tuned.subwords != model.subwords:
                log.warning(
                    f"The weight of {name} was tuned with subwords={tuned.subwords}, and these scores are "
                    f"with subwords={model.subwords}. Unless that is meant, use the same, or tune again."
                )
        return replace(self, features=features, models=models)

    def dense_names(self) -> list[str]:
        """A name for each value of the decoder's dense features, in the order of Moses's `core` vector."""
        dense = (name for name in self.features if not is_added(name) and "_" not in name)
        return [name for name in dense for _ in self.features[name]]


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
        if weights.features.keys() & self.widths.keys():
            absent = [name for name in absent if name not in weights.unlisted]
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


def weights_file(path: PathLike) -> Path:
    return user_path(path) / WEIGHTS_FILE if user_path(path).is_dir() else user_path(path)


def read_weights(path: PathLike, encoding: str) -> Weights:
    """From a tuning folder, a moses.ini, a joshua.config, a Thot header, or lines of `name value`."""
    path = user_path(path)
    if path.is_dir() or path.name == WEIGHTS_FILE:
        file = weights_file(path)
        if not file.is_file():
            raise UserError(f"There is no {file}. Give a folder that rnnlm-tune wrote, or a moses.ini.")
        stored = read_versioned(file, VERSION, ("format", TOTAL, "features"))
        with reading(file):
            features = {name: [finite(str(w)) for w in values] for name, values in stored["features"].items()}
            return Weights(finite(str(stored[TOTAL])), features, models=feature_models(stored))
    lines = Lines(path, encoding)
    with lines.located():
        features, unlisted = _decoders_weights(lines)
    if not features:
        raise UserError(f"{path} holds no weights. Give a folder that rnnlm-tune wrote, or a moses.ini.")
    total = features.pop(TOTAL, [0.0])[0]
    return Weights(total, features, of_decoder=not total, unlisted=frozenset(unlisted))


def _decoders_weights(lines: Lines) -> tuple[Features, set[str]]:
    """Also the features that the decoder's lists may lack."""
    pairs: list[tuple[str, float]] = []
    section, declared, untuneable = None, list[str](), set[str]()
    opening = [line.strip() for line in lines.peek(1000)]
    if opening and opening[0][0] == "#" and re.match(r"[-\d.]|$", "".join(opening[1:2])):
        return gathered(thot_header(next(iter(lines)))), set()
    is_joshuas = any(map(_JOSHUA_SETTING.match, opening))
    for line in lines:
        if not (line := line.partition(" #")[0].strip()) or line[0] == "#" or (is_joshuas and "=" in line):
            continue
        name, *values = line.split()
        if line[0] == "[":
            section = line
        elif section in _OLD_MOSES_SECTIONS:
            pairs += [(_OLD_MOSES_SECTIONS[section], finite(value, "weight")) for value in line.split()]
        elif section == "[feature]":
            numbered = f"{name}{sum(other.rstrip(digits) == name for other in declared)}"
            declared.append(next((value[5:] for value in values if value.startswith("name=")), numbered))
            untuneable.update(declared[-1:] if {"tuneable=false", "tuneable=0"} & set(values) else ())
        elif section in (None, "[weight]"):
            labelled = line if "=" in name or name[-1] == ":" else f"{name}= {' '.join(values)}"
            pairs += [(name, value) for name, own in parse_features(labelled)[0].items() for value in own]
    features = gathered(pairs)
    # Moses's vector of scores follows [feature], and Joshua leaves out a feature whose value is 0.
    if features.keys() <= set(declared):
        features = {name: features[name] for name in declared if name in features}
    return features, set(features) if is_joshuas else untuneable
