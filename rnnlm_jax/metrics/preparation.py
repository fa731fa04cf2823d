"""Choosing how to split texts into words, from how the references and the hypotheses were prepared."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.metrics.config import MetricOptions
from rnnlm_jax.text.marked_pieces import marks_in
from rnnlm_jax.text.scripts import needs_no_spaces, unsegmented_script

Lines = Sequence[str]

# French puts a space before ? and !, so only these two show tokenised text.
_SEPARATE_MARK = re.compile(r"\s[.,](?:\s|$)")
# In many scripts a word may end with a vowel sign, which is no letter to a regular expression.
_ATTACHED_MARK = re.compile(r"[^\s\d.,?!](?:,\s|[?!](?:\s|$))")
# Tokenised text has this too, after an abbreviation.
_ATTACHED_STOP = re.compile(r"""[^\s.]\.["\u201c\u201d«»]?\s*$""")
_TOKENIZERS = {"Japanese": "tokenize=ja-mecab or tokenize=char", None: "tokenize=flores200 or tokenize=char"}


def chosen_options(
    options: MetricOptions,
    references: Sequence[Lines],
    systems: Sequence[Lines] = (),
    needs_words: bool = True,
    prefix: str = "",
) -> MetricOptions:
    """`options` with nothing left open, or a `UserError` that names the key to give, after its `prefix`.

    Without `needs_words`, only characters are compared, and so any tokeniser will do.
    """
    pooled = list(chain.from_iterable(references))
    for hypotheses in systems:
        if not options.verbatim and _differ(hypotheses, pooled, has_subwords):
            raise UserError(
                "Of the hypotheses and the references, only one side has subword marks. Undo them; for an "
                "N-best list, add subwords=bpe or subwords=sentencepiece. To score them, add "
                f"{'data.' if prefix else ''}verbatim=true"
            )
        if options.lowercase is None and _differ(hypotheses, pooled, lambda line: line != line.lower()):
            raise _differing_case(prefix, "has capitals")
        if options.lowercase is None and _differ(hypotheses, pooled, str.isupper):
            raise _differing_case(prefix, "is all in capitals")
    tokenize = options.tokenize
    if tokenize == "auto":
        try:
            tokenize = _tokenizer_for(pooled, systems, prefix)
        except UserError:
            if needs_words:
                raise
            tokenize = "char" if unsegmented_script(pooled) else "none"
    return replace(options, tokenize=tokenize, lowercase=bool(options.lowercase))


def has_words(given: MetricOptions, references: Sequence[Lines]) -> bool:
    """Whether a word error rate means anything. Without spaces, it needs the user's tokeniser."""
    return given.tokenize != "auto" or not unsegmented_script(references[0])


def no_words_error(key: str) -> UserError:
    return UserError(
        f"The references have no spaces between words, so they have no word error rate. Use {key}=cer, or "
        "name a segmenter with tokenize=."
    )


def has_subwords(line: str) -> bool:
    return marks_in(line) != "none"


def _tokenizer_for(references: Lines, systems: Sequence[Lines], prefix: str) -> str:
    if script := unsegmented_script(references):
        if script == "Chinese":
            return "zh"
        keys = _TOKENIZERS.get(script, _TOKENIZERS[None]).replace("tokenize", f"{prefix}tokenize")
        raise UserError(f"The references are {script} without spaces, and BLEU counts words. Add {keys}")
    choices = (
        f"For sacreBLEU's usual score, add {prefix}tokenize=13a; to split at spaces, {prefix}tokenize=none"
    )
    form = _form(references)
    if form == "mixed":
        raise UserError(f"Some of the references are tokenised, and some are not. {choices}")
    for hypotheses in systems:
        if unsegmented_script(hypotheses) or _are_segmented_unlike(hypotheses, references):
            raise UserError(
                "The references and the hypotheses are not segmented alike. Add "
                f"{prefix}tokenize=zh for Chinese, or {prefix}tokenize=char"
            )
        forms = (form, _form(hypotheses))
        if forms == ("tokenised", "raw"):
            raise UserError(f"The references are tokenised, and the hypotheses are not. {choices}")
        if forms == ("raw", "tokenised"):
            warn(
                "The hypotheses are tokenised, and the references are not. Both are scored as sacreBLEU does."
            )
    return "13a" if form == "raw" else "none"


def _are_segmented_unlike(hypotheses: Lines, references: Lines) -> bool:
    """Whether a script without spaces is cut into characters on one side, and into words on the other."""

    def is_by_character(lines: Lines) -> bool:
        tokens = " ".join(lines).split()
        return sum(len(token) == 1 for token in tokens) > 0.9 * len(tokens)

    return needs_no_spaces(references) and is_by_character(hypotheses) != is_by_character(references)


def _form(lines: Lines) -> str | None:
    """`raw`, `tokenised` or `mixed`, by where the punctuation stands. None if there is none to judge by."""
    others = [line for line in lines if not _SEPARATE_MARK.search(line)]
    tokenised = len(lines) - len(others)
    unmarked = [line for line in others if not _ATTACHED_MARK.search(line)]
    stops = sum(map(bool, map(_ATTACHED_STOP.search, unmarked)))
    raw = len(others) - len(unmarked)
    # Transcripts without punctuation end with an abbreviation now and then.
    raw += stops if 10 * (raw + stops) > len(lines) else 0
    if 4 * min(raw, tokenised) > max(raw, tokenised):
        return "mixed"
    return "raw" if raw > tokenised else "tokenised" if tokenised else None


def _differ(hypotheses: Lines, references: Lines, holds: Callable[[str], bool]) -> bool:
    """Whether the test `holds` for many lines of one side, and for hardly any of the other."""
    rare, common = sorted(sum(map(holds, side)) / max(len(side), 1) for side in (hypotheses, references))
    return common > (0.2 if len(hypotheses) >= 50 else 0.5) and rare < common / 10


def _differing_case(prefix: str, how: str) -> UserError:
    return UserError(
        f"Of the hypotheses and the references, only one side {how}. To ignore case, add "
        f"{prefix}lowercase=true; to count it, {prefix}lowercase=false"
    )
