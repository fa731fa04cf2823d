"""From a line of text to the tokens that a model reads."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, groupby

from rnnlm_jax.core.files import PathLike
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.text import moses
from rnnlm_jax.text.reading import END, START, UNKNOWN, read_lines, split_words
from rnnlm_jax.text.scripts import UNSPACED_CHARACTERS
from rnnlm_jax.text.subwords import WORD_START, Subwords

_MARKS = (START, END)
_OTHER_SPACES = re.compile(r"[^\S \t\n]|\x00")
_OUTSIDE_TAGS = re.compile(r"</?\w+>|([^<]+)")
_NEEDLESS_SPACE = re.compile(f" (?=[{UNSPACED_CHARACTERS}])|(?<=[{UNSPACED_CHARACTERS}]) ")
_CHARACTER = re.compile(f"{UNKNOWN}|.", re.DOTALL)


def canonical_form(text: str) -> str:
    """With composed accents (NFC), a plain space for every other kind, and `<unk>` for `<UNK>`."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
    # This test is several times faster than the search.
    if not (text.isprintable() or text.replace("\n", " ").isprintable()):
        text = _OTHER_SPACES.sub(" ", text)
    return text.replace("<UNK>", UNKNOWN) if "<" in text else text


@cache
def tokenizer_13a() -> Callable[[str], str]:
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    return Tokenizer13a()


@dataclass(frozen=True)
class Normalizer:
    """How a line becomes words. A model stores its own, so that scoring repeats what training did.

    Attributes:
        lowercase: Lower-case the line.
        tokenize: `none` splits at spaces; `13a` applies sacreBLEU's default tokeniser, and `moses` that of
            Moses. `char` gives characters, with `▁` for a space unless that borders on Chinese or the like.
        language: Whose rules `moses` follows. None is English.
        truecaser: What `moses` has learned of each word's case, if anything.
        subwords: The SentencePiece model or the codes that then cut the words, if any.
        canonical: Compose accents, split at every kind of space, read `<UNK>` as `<unk>`, and do not split
            tokens or subwords a second time. It is off for a model that was trained without it.
        uppercase: Upper-case the line.
        keeps_marks: Read `<s>` and `</s>` as words, for an rnnlm model that was trained so.

    Example:
        >>> normalizer = rnnlm_jax.Normalizer(lowercase=True, tokenize="13a")
        >>> list(normalizer.sentences(["A room, please.", "<s> Thanks </s>"]))
        [['a', 'room', ',', 'please', '.'], ['thanks']]
    """

    lowercase: bool = False
    tokenize: str = "none"
    language: str | None = None
    truecaser: moses.Truecaser | None = None
    subwords: Subwords | None = None
    # Stored stages are keyed by the repr, and models that differ only in these read clean text alike.
    canonical: bool = field(default=True, repr=False, compare=False)
    uppercase: bool = field(default=False, repr=False, compare=False)
    keeps_marks: bool = field(default=False, repr=False, compare=False)

    def __str__(self) -> str:
        keys = f"data.lowercase={str(self.lowercase).lower()} data.tokenize={self.tokenize}"
        if self.language:
            keys += f" data.language={self.language}"
        return keys + (f" and {len(self.subwords.pieces):,} subwords" if self.subwords else "")

    @property
    def keeps_words(self) -> bool:
        """Whether its tokens are the words between a line's spaces."""
        return self.tokenize == "none" and self.subwords is None

    @property
    def cuts_words(self) -> bool:
        return self.tokenize == "char" or self.subwords is not None

    def for_tokens(self) -> "Normalizer":
        """For text that a decoder gives as tokens. Moses's rules would split one such as l' again."""
        return replace(self, tokenize="none") if self.tokenize == "moses" else self

    def for_language(self, language: str | None) -> "Normalizer":
        """With another language's rules, if it has any."""
        if self.tokenize != "moses":
            return self
        return replace(self, language=moses.language_code(language) if language else None)

    def respelled(self, text: str) -> str:
        """Any number of lines, with their case and characters changed but not yet tokenised."""
        if self.lowercase:
            text = text.lower()
        elif self.uppercase:
            text = _OUTSIDE_TAGS.sub(lambda found: found[1].upper() if found[1] else found[0], text)
        return canonical_form(text) if self.canonical else text

    def pieces(self, words: list[str]) -> list[str]:
        """The subwords of words that are normalised otherwise. A literal `<unk>` stays whole."""
        if self.subwords is None:
            return words
        cut = self.subwords.cut if self.canonical else self.subwords.cut_with_runs
        return [piece for word in words for piece in ([word] if word == UNKNOWN else cut(word))]

    def joined(self, tokens: Iterable[str]) -> str:
        """The tokens as text, with any subwords or characters joined into words."""
        if self.tokenize == "char":
            return " ".join(split_words("".join(tokens).replace(WORD_START, " ")))
        return " ".join(tokens if self.subwords is None else split_words(self.subwords.joined(tokens)))

    def readable(self, text: str) -> str:
        """Undo `moses`, as far as rules can: put punctuation back in its place, and capitalise sentences."""
        if self.tokenize != "moses":
            return text
        return moses.detokenize(text, self.language or "en", capitalise=not self.lowercase)

    def sentences(self, lines: Iterable[str], source: str = "The text") -> Iterator[list[str]]:
        """Yield the words of each line, without sentence marks. An empty line gives an empty list."""
        return self.numbered_sentences(enumerate(lines, 1), source, is_running=False)

    def running_text(self, lines: Iterable[str], source: str = "The text") -> Iterator[list[str]]:
        """As `sentences`, where a line may hold several: a mark between its words becomes `</s>`."""
        return self.numbered_sentences(enumerate(lines, 1), source, is_running=True)

    def tokens_of(self, line: str) -> list[str]:
        """As `running_text` for one line, and quicker."""
        if self.canonical and "s>" not in (text := self.respelled(line)):
            return self._tokens(text.split())
        return next(self.running_text([line]))

    def numbered_sentences(
        self, numbered_lines: Iterable[tuple[int, str]], source: str, is_running: bool
    ) -> Iterator[list[str]]:
        """As `sentences` or `running_text`, for lines that come with the numbers that warnings cite."""
        warned_of_marks = warned_of_form = False
        for number, line in numbered_lines:
            words = split_words(text := self.respelled(line))
            if not (self.canonical or warned_of_form) and canonical_form(text) != text:
                warn(
                    f"{source}, line {number}: decomposed accents, unusual spaces and <UNK> are read as they "
                    "stand, here and below, because the model was trained so."
                )
                warned_of_form = True
            if "<" not in text or self.keeps_marks:
                yield self._tokens(words)
                continue
            inner = split_words(" ".join(words).removeprefix(START).removesuffix(END))
            parts = [list(part) for is_mark, part in groupby(inner, _MARKS.__contains__) if not is_mark]
            if len(parts) > 1 and is_running and self.canonical:
                yield [token for part in parts for token in (*self._tokens(part), END)][:-1]
                continue
            if len(parts) > 1 and not warned_of_marks:
                warn(
                    f"{source}, line {number}: {START} or {END} inside a sentence is dropped, here and below."
                )
                warned_of_marks = True
            yield self._tokens(list(chain.from_iterable(parts)))

    def read(self, path: PathLike, encoding: str = "utf-8") -> Iterator[list[str]]:
        return self.sentences(read_lines(path, encoding), str(path))

    def _tokens(self, words: list[str]) -> list[str]:
        if self.subwords and self.canonical and self.subwords.is_cut(words):
            words = split_words(self.joined(words))
        if self.tokenize == "char":
            text = self.joined(words) if WORD_START in words else " ".join(words)
            text = text if text.isascii() else _NEEDLESS_SPACE.sub("", text)
            text = text.replace(" ", WORD_START)
            return _CHARACTER.findall(text) if UNKNOWN in text else list(text)
        if self.tokenize == "13a":
            # 13a would cut <unk> into three tokens.
            pieces = " ".join(words).split(UNKNOWN)
            words = split_words(f" {UNKNOWN} ".join(map(tokenizer_13a(), pieces)))
        elif self.tokenize == "moses":
            tokenize = moses.tokenize_once if self.canonical else moses.tokenize
            words = tokenize(" ".join(words), self.language or "en")
            words = self.truecaser.truecase(words) if self.truecaser else words
        return self.pieces(words) if self.subwords else words


def normalizer_for(words: Iterable[str]) -> Normalizer:
    """For another toolkit's model, which records only its `words`."""
    text = " ".join(words)
    return Normalizer(canonical=canonical_form(text) == text)
