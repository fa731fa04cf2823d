"""Log-linear weights: reading, applying and saving them."""

import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from string import digits
from typing import Any, NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, reading, user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.formats.decoder_weights import read_decoder_weights
from rnnlm_jax.hypotheses.formats.entries import Features, finite
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.store.kinds import WEIGHTS
from rnnlm_jax.store.manifests import read_manifest, write_manifest

TOTAL = "total"
LENGTH = "Length0"


def is_added(name: str) -> bool:
    """Whether rescoring gives features this name. None has `_`, which Moses takes for a sparse one."""
    return bool(re.fullmatch(r"(RNNLM|BackLM|BiLM|NgramLM|MixLM|PretrainedLM|Length)\d+", name))


class FeatureModel(NamedTuple):
    """The language model behind an added feature, and how subwords were joined for it."""

    path: str
    fingerprint: str
    subwords: str


def feature_models(stored: dict[str, Any]) -> dict[str, FeatureModel]:
    """The model of each added feature, from the contents of a weights.json or a result.json."""
    models = stored.get("models", {}).items()
    return {
        name: FeatureModel(*(str(fields[key]) for key in FeatureModel._fields)) for name, fields in models
    }


@dataclass(frozen=True)
class FeatureWeights:
    """The weights of the decoder's `total` score and of the `features`. Any other feature's weight is 0.

    `of_decoder` says that they come from another toolkit. `models` are the language models that they were
    tuned with, by feature. `unlisted` are features that the decoder weighs and may leave out of its lists.
    `tuned_on` has the `sentence_digests` of the sentences that they were tuned on.
    """

    total: float = 1.0
    features: Features = field(default_factory=dict)
    of_decoder: bool = False
    models: dict[str, FeatureModel] = field(default_factory=dict)
    unlisted: frozenset[str] = frozenset()
    tuned_on: str = ""

    def is_added(self, name: str) -> bool:
        """Whether rescoring, and not the decoder, gives that feature."""
        return is_added(name) or name in self.models

    def as_dict(self) -> dict[str, float | list[float]]:
        return {TOTAL: self.total} | {
            name: values if len(values) > 1 else values[0] for name, values in self.features.items()
        }

    def save(self, folder: Path) -> None:
        stored = {TOTAL: self.total, "features": self.features}
        models = {name: model._asdict() for name, model in self.models.items()}
        if models:
            stored["models"] = models
        if self.tuned_on:
            stored["tuned_on"] = self.tuned_on
        write_manifest(folder, WEIGHTS, stored)

    def matched_to(
        self, present: dict[str, FeatureModel], on_misfit: Callable[[str], None]
    ) -> "FeatureWeights":
        """Rename each model's weight to the feature that the same model has among those `present`.

        Models are recognised by fingerprint, so their order in `lm=` may differ from that in tuning.
        `on_misfit` gets a message if a weight goes to a different model.
        """
        new_names: dict[str, str] = {}
        unmatched = dict(present)
        # A model that is given twice keeps its place.
        for same_name in (True, False):
            for name, tuned in self.models.items():
                same_model = [
                    other for other, model in unmatched.items() if model.fingerprint == tuned.fingerprint
                ]
                matches = [other for other in same_model if other == name or not same_name]
                if name not in new_names and matches:
                    new_names[name] = matches[0]
                    del unmatched[matches[0]]
        # A weight whose name another model has taken gets the name that this one left.
        vacated = [name for name in new_names if name not in new_names.values()]
        for name in [name for name in self.features if name not in new_names and name in new_names.values()]:
            new_names[name] = next(
                (other for other in vacated if other.rstrip(digits) == name.rstrip(digits)), vacated[0]
            )
            vacated.remove(new_names[name])
        models = {new_names.get(name, name): model for name, model in self.models.items()}
        features = {new_names.get(name, name): values for name, values in self.features.items()}
        if unchecked := [name for name in models if name not in present]:
            warn(
                f"The lists do not record which models gave {listed(unchecked)}. The weights were tuned with "
                f"{listed(models[name].path for name in unchecked)}, in that order."
            )
        for name, model in present.items():
            if (tuned := models.get(name, model)).fingerprint != model.fingerprint:
                on_misfit(
                    f"The weight of {name} was tuned with the model {tuned.path}, as it was then, and is now "
                    f"given to a different model, {model.path}. Give that lm=, or tune again."
                )
            if tuned.subwords != model.subwords:
                on_misfit(
                    f"The weight of {name} was tuned with subwords={tuned.subwords}, and these scores are "
                    f"with subwords={model.subwords}. Use the same, or tune again."
                )
        return replace(self, features=features, models=models)

    def dense_names(self) -> list[str]:
        """A name for each value of the decoder's dense features, in the order of Moses's `core` vector."""
        dense = (name for name in self.features if not self.is_added(name) and "_" not in name)
        return [name for name in dense for _ in self.features[name]]


def sentence_digests(references: list[str]) -> str:
    """A checksum of each reference with the one before it, with spaces between them."""
    pairs = pairwise(line.split() for line in ["", *references])
    return " ".join(f"{zlib.crc32(repr(pair).encode()):08x}" for pair in pairs)


def column_weights(weights: FeatureWeights, names: list[str]) -> list[float]:
    """A weight for each column. `names` has each column's feature, and repeats one with several values."""
    unused = {name: iter(weights.features.get(name, ())) for name in names}
    return [next(unused[name], 0.0) for name in names]


def listed(names: Iterable[object]) -> str:
    """The first few `names`, for a message."""
    names = list(names)
    shown = ", ".join(map(str, names[:12]))
    return f"{shown}, ..." if len(names) > 12 else shown


def weights_file(path: PathLike) -> Path:
    return user_path(path) / WEIGHTS.file if user_path(path).is_dir() else user_path(path)


def read_weights(path: PathLike, encoding: str) -> FeatureWeights:
    """Read a tuning folder, a moses.ini, a joshua.config, a Thot header, or lines of `name value`."""
    path = user_path(path)
    if path.is_dir() or path.name == WEIGHTS.file:
        file = weights_file(path)
        if not file.is_file():
            raise UserError(f"There is no {file}. Give a folder that rnnlm-tune wrote, or a moses.ini.")
        stored = read_manifest(file.parent, WEIGHTS)
        with reading(file):
            features = {
                name: [finite(str(weight)) for weight in values]
                for name, values in stored["features"].items()
            }
            return FeatureWeights(
                finite(str(stored[TOTAL])),
                features,
                models=feature_models(stored),
                tuned_on=str(stored.get("tuned_on", "")),
            )
    lines = Lines(path, encoding)
    with lines.located():
        features, unlisted = read_decoder_weights(lines)
    if not features:
        raise UserError(f"{path} holds no weights. Give a folder that rnnlm-tune wrote, or a moses.ini.")
    total = features.pop(TOTAL, [0.0])[0]
    return FeatureWeights(total, features, of_decoder=not total, unlisted=frozenset(unlisted))
