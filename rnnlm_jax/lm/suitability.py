"""Checking, from a text's opening lines, that a model can give it honest scores."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike
from rnnlm_jax.lm.protocols import LanguageModel
from rnnlm_jax.text.coverage import TextOptions, better_case, in_case_of, wrong_case
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.records import opening_of
from rnnlm_jax.text.vocabulary import Vocabulary

_SAMPLE_TOKENS = 5000


def normalizer_for_text(
    model: LanguageModel, source: PathLike, lines: Iterable[str], options: TextOptions
) -> Normalizer:
    """How `model` is to read the file that begins with `lines`, or a `UserError` if the two do not suit."""
    opening = opening_of(lines)
    if not options.verbatim and (defect := getattr(model, "defect", None)):
        raise UserError(f"{defect} To score with it regardless, add data.verbatim=true")
    if options.match_case:
        return in_case_of(model.vocabulary, model.normalizer)
    require_same_case(model.vocabulary, model.normalizer, source, opening, options)
    return model.normalizer


def require_same_case(
    vocabulary: Vocabulary,
    normalizer: Normalizer,
    source: PathLike,
    lines: Iterable[str],
    options: TextOptions,
) -> None:
    if options.max_oov < 1 and not (normalizer.lowercase or normalizer.uppercase):
        # This reading gives no warnings, since the one that follows does.
        quiet = replace(normalizer, canonical=True).running_text(lines)
        counts = Counter(islice(chain.from_iterable(quiet), _SAMPLE_TOKENS))
        if case := better_case(counts, vocabulary):
            advice = "To change the text's case, add data.match_case=true"
            if in_case_of(vocabulary, normalizer) is normalizer:
                advice = "Restore the text's case, or train with data.lowercase=true"
            raise wrong_case(source, case, advice)
