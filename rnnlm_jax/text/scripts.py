"""Recognising the scripts that are written without spaces between words."""

import re
from collections.abc import Iterable

_HAN, _KANA = "\u3400-\u9fff\uf900-\ufaff", "\u3040-\u30ff"
# Thai, Lao, Tibetan, Myanmar and Khmer.
_SOUTHEAST_ASIAN = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = re.compile(f"[{_HAN}{_KANA}{_SOUTHEAST_ASIAN}]")
# With the punctuation and the wide forms that go with them.
UNSPACED_CHARACTERS = f"{_HAN}{_KANA}{_SOUTHEAST_ASIAN}\u3001-\u303f\uff01-\uff60"


def needs_no_spaces(lines: Iterable[str]) -> bool:
    """Whether the text is mostly in such a script, be it segmented or not."""
    text = "\n".join(lines)
    # One of these characters says about as much as three Latin letters.
    return not text.isascii() and 3 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text))


def unsegmented_script(lines: Iterable[str]) -> str | None:
    """`Chinese`, `Japanese` or `Thai or a like script` if the text is in one and not cut into words."""
    text = "\n".join(lines)
    if not needs_no_spaces([text]):
        return None
    letters = "".join(_UNSPACED.findall(text))
    is_alphabetic = 2 * len(re.findall(f"[{_SOUTHEAST_ASIAN}]", letters)) > len(letters)
    tokens = sum(map(bool, map(_UNSPACED.search, text.split())))
    # Segmented words average under two characters in Chinese and Japanese, and about four in Thai.
    if len(letters) <= (8 if is_alphabetic else 3) * tokens:
        return None
    if is_alphabetic:
        return "Thai or a like script"
    return "Japanese" if 10 * len(re.findall(f"[{_KANA}]", letters)) > len(letters) else "Chinese"
