"""Moses's tokenising and truecasing, from sacremoses, and the way back to text for a reader."""

import hashlib
import html
import re
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from rnnlm_jax.core.files import temporary_folder

# These stay one token, since the detokeniser would leave spaces in them: addresses, R&D, and/or, 10:30.
_WHOLE = re.compile(
    r"\u01c2|<unk>|\bhttps?://[^\s<>\"]*[\w/]|(?<![\w.+-])[\w.+-]+@[\w.-]*\w|\b\w+(?:[&/:]\w+)+"
)
# Stands for such a token while the rest is tokenised. Moses takes it for a letter.
_STAND_IN = "\u01c2"
_APOSTROPHE = re.compile(r"'|(?<=\w)\u2019(?= ?\w)|(?<=\w )\u2019(?=\w)")
_ESCAPES = re.compile(r"&(?:amp|apos|quot|lt|gt|#91|#93|#124);")
# By language, an apostrophe as it stands once it is tokenised. Elsewhere it is a token of its own.
_SPLIT_APOSTROPHES = {
    "en": re.compile(r"(?<=\w )['\u2019](?=\w)"),
    **dict.fromkeys(("fr", "it"), re.compile(r"(?<=\w)['\u2019](?= \w)")),
}
_OPENING_MARKS = {"¿", "¡", "«", "\u201c", "\u2018", "„"}


@cache
def _sacremoses(tool: str, *arguments: str) -> Any:
    import sacremoses  # It takes half a second.

    return getattr(sacremoses, tool)(*arguments)


def tokenize(line: str, language: str) -> list[str]:
    """The line's tokens, without Moses's escapes such as `&apos;`."""
    tokenizer = _sacremoses("MosesTokenizer", language)
    kept = iter(_WHOLE.findall(line))
    split = _with_plain_apostrophes(
        _WHOLE.sub(_STAND_IN, line), lambda text: tokenizer.tokenize(text, escape=False, return_str=True)
    )
    return re.sub(_STAND_IN, lambda _: next(kept), split).split()


def tokenize_once(line: str, language: str) -> list[str]:
    """As `tokenize`, but a line that is tokenised already keeps its tokens, such as `'s` and `l'`."""
    tokens = tokenize(line, language)
    if tokens == line.split():
        return tokens
    plain = unescaped(line)
    # As a letter, an apostrophe is left alone.
    masked = _SPLIT_APOSTROPHES[language].sub("x", plain) if language in _SPLIT_APOSTROPHES else plain
    return plain.split() if masked != line and tokenize(masked, language) == masked.split() else tokens


def unescaped(text: str) -> str:
    """Undo the escapes that Moses's tokeniser writes, such as `&apos;`."""
    return _ESCAPES.sub(lambda escape: html.unescape(escape[0]), text)


def language_code(language: str) -> str:
    """The code that Moses's rules go by: `en` for en-US, en_GB or EN."""
    return re.split("[-_]", language.lower())[0]


def detokenize(text: str, language: str, capitalise: bool) -> str:
    if capitalise:
        detruecaser = _sacremoses("MosesDetruecaser")
        # Moses also capitalises after a colon.
        detruecaser.SENT_END -= {":"}
        detruecaser.DELAYED_SENT_START |= _OPENING_MARKS
        text = detruecaser.detruecase(text, return_str=True)
    detokenizer = _sacremoses("MosesDetokenizer", language)
    return _with_plain_apostrophes(text, lambda plain: detokenizer.detokenize(plain.split(), unescape=False))


def _with_plain_apostrophes(text: str, change_spaces: Callable[[str], str]) -> str:
    """Moses's rules know only the plain apostrophe. Typographic ones get the same, and stay as they are."""
    originals = iter(_APOSTROPHE.findall(text))
    return re.sub("'", lambda _: next(originals), change_spaces(_APOSTROPHE.sub("'", text)))


@dataclass(frozen=True, repr=False)
class Truecaser:
    """Gives a sentence's first word the case that it mostly has elsewhere. `model` is in Moses's format."""

    model: str

    def __repr__(self) -> str:
        return f"Truecaser({self.digest[:16]})"

    def __getstate__(self) -> dict[str, str]:
        return {"model": self.model}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model.encode()).hexdigest()

    @cached_property
    def _loaded(self) -> Any:
        path = temporary_folder() / uuid.uuid4().hex
        path.write_text(self.model, "utf-8")
        try:
            return _new_truecaser(str(path))
        finally:
            path.unlink()

    def truecase(self, tokens: list[str]) -> list[str]:
        return list(self._loaded.truecase(" ".join(tokens), use_known=True))


def train_truecaser(sentences: Iterable[list[str]]) -> Truecaser:
    path = temporary_folder() / uuid.uuid4().hex
    truecaser, casing = _new_truecaser(None), defaultdict[str, Counter[str]](Counter)
    # Its own `train` keeps a tuple for every token of the text.
    for sentence in sentences:
        for lower_case, form, weight in truecaser.learn_truecase_weights(sentence):
            casing[lower_case][form] += weight
    truecaser._save_model_from_casing(casing, str(path))
    model = path.read_text("utf-8")
    path.unlink()
    return Truecaser(model)


def _new_truecaser(path: str | None) -> Any:
    from sacremoses import MosesTruecaser

    truecaser = MosesTruecaser(path)
    truecaser.DELAYED_SENT_START |= _OPENING_MARKS
    return truecaser
