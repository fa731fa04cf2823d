"""Translation memories. Each language is a field."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_input
from rnnlm_jax.text.formats.base import BLOCK_RECORDS, SAMPLE_RECORDS, Records

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's markup.
_CODES = ("bpt", "ept", "it", "ph", "ut")


class Tmx(Records):
    """The header's source language comes first. The file names its own encoding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._source = ""
        units = self._units()
        opening = list(islice(units, SAMPLE_RECORDS))
        self._unread = chain(opening, units)
        self.names = sorted(dict.fromkeys(chain(*opening)), key=lambda language: language != self._source)
        self.sample = [[unit.get(language, "") for unit in opening] for language in self.names]

    def cells(self, columns: Sequence[int]) -> Iterator[list[Sequence[str]]]:
        assert self.names is not None
        while units := list(islice(self._unread, BLOCK_RECORDS)):
            yield [[unit.get(self.names[column], "") for unit in units] for column in columns]

    def _units(self) -> Iterator[dict[str, str]]:
        body = None
        with open_input(self.path) as stream:
            try:
                for event, element in iterparse(stream, ("start", "end")):
                    if (event, _tag(element)) == ("start", "header"):
                        self._source = element.get("srclang", "").lower()
                    elif (event, _tag(element)) == ("start", "body"):
                        body = element
                    elif (event, _tag(element)) == ("end", "tu") and body is not None:
                        yield {
                            (one.get(_LANGUAGE) or one.get("lang", "")).lower(): " ".join(_text(seg).split())
                            for one in element.iterfind("{*}tuv")
                            for seg in one.iterfind("{*}seg")
                        }
                        body.clear()
            except ParseError as error:
                raise UserError(
                    f"{self.path}, line {error.position[0]}: {str(error).partition(':')[0]}. Mend the XML."
                ) from error
            except (ValueError, LookupError) as error:
                raise UserError(f"{self.path} cannot be read: {error}. Save it as UTF-8.") from error


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(element: Element) -> str:
    inner = (("" if _tag(child) in _CODES else _text(child)) + (child.tail or "") for child in element)
    return (element.text or "") + "".join(inner)
