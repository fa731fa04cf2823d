"""The texts and files that stages take. Each one's `identity` has all that a stage's result may depend on."""

from dataclasses import dataclass

from rnnlm_jax.experiment.texts import Texts
from rnnlm_jax.hypotheses.formats.lines import files_of
from rnnlm_jax.hypotheses.formats.list_reader import recogniser_files
from rnnlm_jax.store.checksums import contents_hash
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import existing_file
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.tuning.config import TuneConfig
from rnnlm_jax.tuning.objective import Objective


@dataclass(frozen=True)
class InputFile:
    """A user's file or folder, or none. It is known by its contents, and so may move."""

    path: str | None

    @property
    def identity(self) -> list[object]:
        files = recogniser_files(self.path) or files_of(self.path, ".wg") if self.path else []
        return [[contents_hash(existing_file(file)) for file in files]]


@dataclass(frozen=True)
class TrainingPairs:
    bitext: Bitext

    @property
    def identity(self) -> list[object]:
        return [[side.fingerprint for side in self.bitext]]


@dataclass(frozen=True)
class _Part:
    texts: Texts
    part: str  # train, dev or test


class SourceText(_Part):
    """With any tags."""

    @property
    def identity(self) -> list[object]:
        return [text.fingerprint for text in self.select(None) if text is not None]

    def select(self, lines: slice | None) -> tuple[Sentences, Sentences | None]:
        text, tags = self.texts.sides[self.part][0], self.texts.tags[self.part]
        return (
            (text, tags)
            if lines is None
            else (text.select(lines), None if tags is None else tags.select(lines))
        )


class TargetText(_Part):
    @property
    def identity(self) -> list[object]:
        texts, normalizer = self.texts, self.texts.data.normalizer()
        reading = repr(texts.normalizers[-1]) if texts.is_raw else normalizer
        return [texts.target(self.part).fingerprint, *([] if normalizer == Normalizer() else [reading])]


class References(_Part):
    """With the way in which translations are scored against them."""

    @property
    def identity(self) -> list[object]:
        texts = self.texts
        if texts.is_raw and self.part == "test":
            chosen = texts.raw_options.tokenize
            return [texts.metrics, texts.given_references(self.part), *([] if chosen == "13a" else [chosen])]
        return [texts.metrics, *(text.fingerprint for text in texts.references[self.part])]

    def objective(self, tuning: TuneConfig) -> Objective:
        return Objective(tuning.objective, self.texts.measures(self.part))
