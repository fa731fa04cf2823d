"""`mix`: from models and a text to a saved mixture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import optimize

from rnnlm_jax.core.arguments import takes
from rnnlm_jax.core.errors import UserError, require
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.plots import plot_mixing
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.lm.perplexity import Perplexity, corpus_perplexity
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.lm.suitability import normalizer_for_text
from rnnlm_jax.models.config import MixArguments
from rnnlm_jax.models.loading import as_model, name_of, path_of
from rnnlm_jax.models.mixture import Component, Mixture, interpolate
from rnnlm_jax.models.mixture_folder import save_mixture
from rnnlm_jax.store.kinds import MIXTURE
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.store.output import OutputFolder
from rnnlm_jax.text.corpus import Corpus, load_corpus
from rnnlm_jax.text.coverage import require_known, word_changed_by
from rnnlm_jax.text.text_files import TextFiles
from rnnlm_jax.text.vocabulary import OOV_ID

CURVE_FILE = "lambda.png"
# A fitted weight stays above 0, so that the words that only its model knows stay possible.
_LEAST_WEIGHT = 1e-9


@dataclass(frozen=True)
class MixResult:
    """The mixture that `mix` made.

    Attributes:
        model: The mixture.
        folder: Where it is saved, for `load`. If a component has no path, only the figures are there.
        weights: Each component's weight. They sum to 1.
        mixed: The mixture's perplexity on the text, or None if there was no text.
        components: Each model's `path` and `vocabulary_size`. With a text, also its `oovs` and its
            `perplexity` alone, with `</s>` and without those unknown words.

    Example:
        >>> result = rnnlm_jax.mix(["my-run", "my-ngram"], "dev.txt", "mixture", weights=[0.25, 0.75])
        >>> result.weights, result.mixed.tokens, [model["oovs"] for model in result.components]
        ([0.25, 0.75], 21, [0, 0])
    """

    model: LanguageModel
    folder: Path
    weights: list[float]
    mixed: Perplexity | None
    components: list[dict[str, Any]]


@takes(MixArguments)
def mix(arguments: MixArguments) -> MixResult:
    """Interpolate models linearly, word by word, and save the mixture.

    Returns:
        A `MixResult`, with the mixture and its weights.

    Example:
        >>> result = rnnlm_jax.mix(["my-run", "my-ngram"], "dev.txt", "mixture")
        >>> round(sum(result.weights), 6)
        1.0
        >>> result.mixed.perplexity < result.components[0]["perplexity"]
        True
    """
    lms, given, weights, options = arguments.lms, arguments.text, arguments.weights, arguments.options
    if not lms or (given is None and weights is None):
        raise UserError("Give lms=[A,B], and text=FILE to fit their weights on or weights=[0.5,0.5].")
    weights = None if weights is None else _normalized(weights, len(lms))
    text = None if given is None else options.text(given, "text", arguments.encoding).rereadable()
    paths, names = list(map(path_of, lms)), list(map(name_of, lms))
    within = () if arguments.out is None else (user_path(arguments.out).resolve(),)
    models = [as_model(lm, arguments.lm_encoding, within) for lm in lms]
    uniform = Mixture(models, [1 / len(models)] * len(models))
    if not options.verbatim:
        _require_same_reading(names, uniform)
    _warn_of_vocabularies(names, uniform)

    def read(mixture: Mixture, text: TextFiles) -> Corpus:
        corpus = load_corpus(
            text, normalizer_for_text(mixture, text.name, text.lines(cut_long=True), options)
        )
        unknown = corpus.counts()[mixture.vocabulary.encode(corpus.types) == OOV_ID].sum()
        require_known(text.name, int(unknown), corpus.tokens - corpus.sentences, options.max_oov)
        return corpus

    corpus = None if text is None else read(uniform, text)
    folder = OutputFolder(
        arguments.out, "mix", [MIXTURE.file, CURVE_FILE], [*(text.files if text else ()), *paths]
    )
    made_from = {"text": corpus and corpus.fingerprint(), "weights": weights}
    folder.keep_finished({"lms": [model.fingerprint() for model in models], **made_from}, arguments.overwrite)

    mixed = None
    curve = []
    component_figures: list[dict[str, float]] = [{} for _ in models]
    if corpus is not None:
        blocks = list(map(uniform.vocabulary.encode(corpus.types).take, corpus.blocks()))
        ids = np.concatenate(blocks)
        scores = np.concatenate(list(uniform.log10_probs_of_each(blocks)), axis=1)
        known = scores[:, ids != OOV_ID]
        if weights is None:
            weights = fit_weights(known).tolist()
        mixed = Perplexity().plus(ids, interpolate(np.array(weights), scores))
        component_figures = [
            _component_figures(*pair, ids) for pair in zip(uniform.components, scores, strict=True)
        ]
        curve = _curve(known) if len(models) == 2 else []
    assert weights is not None
    mixture = Mixture(models, weights)
    if text is not None and not all(weights):
        # A model of weight 0 takes its words, and its way of reading text, with it.
        mixed = corpus_perplexity(mixture, read(mixture, text))

    components = [
        {"path": str(path.resolve()) if path else None, "vocabulary_size": len(model.vocabulary)} | figures
        for path, model, figures in zip(paths, models, component_figures, strict=True)
    ]
    fields = {
        "weights": weights,
        **(mixed.as_dict() if mixed else {}),
        "vocabulary_size": len(mixture.vocabulary),
    }
    with folder:
        if len(saved := [path for path in paths if path]) == len(paths):
            save_mixture(folder.path, folder.staged(), saved, models, weights, arguments.lm_encoding)
            mixture.path = folder.path
        elif holds(folder.path, MIXTURE):
            raise UserError(
                f"{folder.path} holds a mixture, and this one cannot be saved. Give another out=."
            )
        else:
            warn(f"{names[paths.index(None)]} has no path, so {folder.path} gets only the figures.")
        if mixed and curve:
            plot_mixing(curve, (weights[0], mixed.perplexity), names, folder.staged(CURVE_FILE))
        folder.commit(fields | {"components": components} | ({"curve": curve} if curve else {}))
    return MixResult(mixture, folder.path, weights, mixed, components)


def fit_weights(log10_probs: np.ndarray) -> np.ndarray:
    """The mixture weights of least cross-entropy, from `log10_probs` [models, tokens]. It is convex."""
    probs = 10 ** (log10_probs - log10_probs.max(axis=0))

    def cross_entropy(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum as a penalty, the best weights sum to 1 with no constraint.
        mixed = weights @ probs
        return weights.sum() - np.log(mixed).mean(), 1 - probs @ (1 / mixed) / len(mixed)

    # Rounds of EM come near from anywhere. A line search alone can stall where a weight nears 0.
    weights = np.full(len(probs), 1 / len(probs))
    for _ in range(20):
        weights = np.maximum(weights * (1 - cross_entropy(weights)[1]), _LEAST_WEIGHT)
    bounds = optimize.Bounds(_LEAST_WEIGHT, 2)
    weights = optimize.minimize(
        cross_entropy, weights, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-13
    ).x
    return weights / weights.sum()


def _normalized(weights: Sequence[float], models: int) -> list[float]:
    usable = len(weights) == models and min(weights) >= 0 and math.isclose(sum(weights), 1, abs_tol=0.011)
    require(
        usable, "weights", list(weights), f"{models} numbers from 0 to 1 that sum to 1, one for each model"
    )
    return [weight / sum(weights) for weight in weights]


def _component_figures(component: Component, log10_probs: np.ndarray, ids: np.ndarray) -> dict[str, float]:
    """One model's perplexity outside the mixture, over the tokens that it knows, and its unknown tokens."""
    knows = component.knows[ids]
    unshared = log10_probs[knows] - component.log10_shares[ids[knows]]
    return {"perplexity": float(10 ** -unshared.mean()), "oovs": len(ids) - len(unshared)}


def _curve(log10_probs: np.ndarray) -> list[tuple[float, float]]:
    """Perplexity by the first model's weight. An end is left out if a word is impossible there."""
    points = [
        (step / 50, -interpolate(np.array([step, 50 - step]) / 50, log10_probs).mean()) for step in range(51)
    ]
    return [(weight, 10**entropy) for weight, entropy in points if entropy < math.inf]


def _warn_of_vocabularies(paths: Sequence[str], mixture: Mixture) -> None:
    models = [component.model for component in mixture.components]
    words = len(mixture.vocabulary)
    if any(len(model.vocabulary) < words for model in models):
        sizes = "; ".join(
            f"{path} knows {len(model.vocabulary):,} and lacks {words - len(model.vocabulary):,}"
            for path, model in zip(paths, models, strict=True)
        )
        warn(
            f"The vocabularies differ, so the perplexities cannot be compared. Of the mixture's {words:,} "
            f"words, {sizes}. A model shares its probability of <unk> among the words that it lacks, or "
            "gives them none. To avoid this, build n-grams with vocabulary=MODEL."
        )


def _require_same_reading(names: Sequence[str], mixture: Mixture) -> None:
    """A mixture prepares text once, so each model's words must be as that leaves them."""
    reading = replace(mixture.normalizer, truecaser=None, subwords=None)
    composes = any(component.model.normalizer.canonical for component in mixture.components)
    for name, (model, *_) in zip(names, mixture.components, strict=True):
        reading = replace(reading, canonical=composes)
        is_same = replace(model.normalizer, truecaser=None, subwords=None) == reading
        is_same &= model.normalizer.canonical == composes
        if not is_same and (word := word_changed_by(reading, model.vocabulary)):
            raise UserError(
                f"The mixture would read text with {reading}, which changes words of {name} such as "
                f"{word!r}. Train all its models with the same settings; to mix them regardless, add "
                "data.verbatim=true"
            )
