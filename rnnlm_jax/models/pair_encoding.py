"""From a source sentence and its translation to the tokens of a pretrained translation model."""

from collections.abc import Mapping, Sequence
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.warning_log import warn

# The encoder's tokens, and those that the decoder is to predict.
Pair = tuple[tuple[int, ...], tuple[int, ...]]

# A special token's spelling in the user's text stays text.
_AS_TEXT = {"split_special_tokens": True, "verbose": False}
_CODES_SHOWN = 5


class PairEncoder:
    """`options` may have `from`, `to` and `prefix`. `context` is the most tokens that either side takes."""

    def __init__(self, tokenizer: Any, options: Mapping[str, str], context: int, name: str) -> None:
        self._tokenizer, self._context, self._name = tokenizer, context, name
        self._prefix = [*_set_languages(tokenizer, options, name), *filter(None, [options.get("prefix")])]
        # What the tokenizer puts around a target: the end token, and any start token or language code.
        self.marks: list[int] = tokenizer(text_target="")["input_ids"]
        self.end: int = tokenizer.sep_token_id if tokenizer.eos_token_id is None else tokenizer.eos_token_id
        if self.end not in self.marks:
            raise UserError(
                f"The tokenizer of {name} ends no sentence with an end token. Take another model."
            )
        if len(self._source_tokens("")) > context // 2:
            raise UserError(f"The prefix of {name} fills most of its {context:,} tokens. Shorten it.")

    def encoded(self, sources: Sequence[str], targets: Sequence[str]) -> list[list[Pair]]:
        """The parts of each pair. There is one, unless the pair is longer than the context."""
        tokens = {source: self._source_tokens(source) for source in set(sources)}
        encoded = [
            self._parts(source, tokens[source], target)
            for source, target in zip(sources, targets, strict=True)
        ]
        if long := sum(len(parts) > 1 for parts in encoded):
            warn(
                f"{self._name} takes {self._context:,} tokens, so it scores longer pairs in parts "
                f"({long:,} of {len(encoded):,}). Give one sentence a line."
            )
        return encoded

    def _parts(self, source: str, source_tokens: tuple[int, ...], target: str) -> list[Pair]:
        tokenizer = self._tokenizer
        ids = tokenizer(text_target=target, add_special_tokens=False, **_AS_TEXT)["input_ids"]
        if max(len(source_tokens), len(ids) + len(self.marks)) <= self._context:
            # M2M100 gives padding no position, which would shift the rest of a tree.
            ids = [tokenizer.unk_token_id if token == tokenizer.pad_token_id else token for token in ids]
            return [(source_tokens, (*ids, self.end))]
        (*first, (last_source, last_target)), second = (
            self._parts(half, self._source_tokens(half), target_half)
            for half, target_half in zip(_halves(source), _halves(target), strict=True)
        )
        # The sentence ends only once.
        return [*first, (last_source, last_target[:-1]), *second]

    def _source_tokens(self, source: str) -> tuple[int, ...]:
        return tuple(self._tokenizer(" ".join([*self._prefix, source]).strip(), **_AS_TEXT)["input_ids"])


def _halves(text: str) -> tuple[str, str]:
    """It is cut between words, if it has several."""
    units, joiner = (text.split(), " ") if " " in text else (list(text), "")
    return joiner.join(units[: len(units) // 2]), joiner.join(units[len(units) // 2 :])


def _set_languages(tokenizer: Any, options: Mapping[str, str], name: str) -> list[str]:
    """Check the options' languages and tell the tokenizer. Returns any word that a source must begin with."""
    marian_codes = [code[2:-2] for code in getattr(tokenizer, "supported_language_codes", [])]
    if hasattr(tokenizer, "tgt_lang"):
        # NLLB has no table of its codes.
        added = set(tokenizer.get_added_vocab()) - set(tokenizer.special_tokens_map.values())
        keys, codes = ["from", "to"], sorted(getattr(tokenizer, "lang_code_to_id", added))
    else:
        keys, codes = ["to"] if len(marian_codes) > 1 else [], sorted(marian_codes)
    for key in ("from", "to"):
        if key in options and key not in keys:
            raise UserError(f"{name} takes no such language code. Leave out @{key}:{options[key]}")
        if key in keys and (given := options.get(key, "")) not in codes:
            likely = sorted(codes, key=lambda code: not code.startswith(given[:2]))[:_CODES_SHOWN]
            raise UserError(
                f"{name} needs {''.join(f'@{key}:CODE' for key in keys)} after its name, from its "
                f"{len(codes)} language codes, such as {', '.join(likely)}."
            )
    if "from" in keys:
        tokenizer.src_lang, tokenizer.tgt_lang = options["from"], options["to"]
    return [f">>{options['to']}<<"] if keys == ["to"] else []
