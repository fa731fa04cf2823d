"""A finished experiment's system, ready for new text."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from rnnlm_jax.core.errors import UserError, require, require_type
from rnnlm_jax.core.files import PathLike, reading, user_path
from rnnlm_jax.experiment.attention_models import FEATURES
from rnnlm_jax.experiment.attention_search import FORWARD, in_search
from rnnlm_jax.experiment.description import read_experiment, stage_folder, stored_experiment
from rnnlm_jax.experiment.first_pass import open_translator
from rnnlm_jax.experiment.systems import NGRAM, TUPLE_NETWORK, in_place_of, model_scores
from rnnlm_jax.experiment.texts import side_normalizers
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.lm.incremental import IncrementalModel
from rnnlm_jax.lm.protocols import ModelSource, direction_of
from rnnlm_jax.models.dynamic import learning_copy
from rnnlm_jax.models.loading import as_model, name_of, open_scorer, path_of
from rnnlm_jax.serving.config import SEARCH_BEAM, TranslatorArguments
from rnnlm_jax.store.kinds import EXPERIMENT, STAGE
from rnnlm_jax.store.manifests import changed_files, read_manifest
from rnnlm_jax.store.migrations import Manifest
from rnnlm_jax.text.normalizer_models import read_truecaser
from rnnlm_jax.text.parallel import require_short
from rnnlm_jax.text.reading import END, split_words
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.decoder import Decoder, InSearch
from rnnlm_jax.translation.options import LM
from rnnlm_jax.translation.tuning import search_weights

_TRANSLATOR_STAGES = ("phrases", "tuples", "tuple_ngram", "ngram")


class Translator:
    """The best system of a finished experiment, for translating and post-editing sentence by sentence.

    `lm`, `beam`, `history` and `dynamic_rate` are as for `translate`.

    Example:
        >>> rnnlm_jax.Translator("my-experiment").translate("¿ dónde está el comedor ?")
        'where is the dining room ?'
    """

    def __init__(self, system: PathLike, lm: ModelSource | None = None, **search: Any) -> None:
        (arguments := TranslatorArguments(system, lm=lm, **search)).check()
        self._system = LoadedSystem(arguments)

    def translate(self, sentence: str, tags: str | None = None) -> str:
        """Return the best translation. If the experiment had `tuples.tags`, `tags` has one for each word."""
        require_type("sentence", sentence, str)
        text = Sentences.of(self._system.source_normalizer.sentences([sentence]))
        require_short(text, "The sentence")
        tagged = None if tags is None else Sentences.of([split_words(tags)])
        words = len(text.ids)
        require(tagged is None or len(tagged.ids) == words, "tags", tags, f"{words} tags, one for each word")
        return self._system.target_normalizer.readable(
            self._system.lists(text, tagged).best(self._system.weights)[0]
        )

    def learn(self, translation: str) -> None:
        """Adapt the copy of `lm` to a corrected translation, by SGD. No file changes."""
        require_type("translation", translation, str)
        self._system.learn(translation)


class LoadedSystem:
    """An experiment's decoder and models in memory. `lists` decodes text, and `weights` rank the result."""

    def __init__(self, arguments: TranslatorArguments, lm_encoding: str = "utf-8") -> None:
        root, lm = user_path(arguments.system), arguments.lm
        description = _finished_description(root)
        self.config = stored_experiment(root, finished=True)
        with reading(root / EXPERIMENT.file):
            self.config.decoder.check()
            entry = description["system"]
            normalizers = [
                replace(one, canonical=entry["canonical"]) for one in side_normalizers(self.config)
            ]
            if self.config.data.truecases:
                truecasers = stage_folder(root, entry["truecasers"])
                _require_unchanged(truecasers, ".model")
                normalizers = [
                    replace(normalizer, truecaser=read_truecaser(str(truecasers / side)))
                    for normalizer, side in zip(normalizers, ("source", "target"), strict=True)
                ]
            self.source_normalizer, self.target_normalizer = normalizers
            if lm is not None:
                entry = _system_tuned_for(path_of(lm), root, entry)
            folders = {key: stage_folder(root, entry[key]) for key in _TRANSLATOR_STAGES if key in entry}
            models = {feature: stage_folder(root, path) for feature, path in entry["models"].items()}
            weights = [stage_folder(root, entry[key]) for key in ("first_weights", "weights")]
            self.name: str = entry["name"]
            second_pass = entry["search_weights"] and stage_folder(root, entry["search_weights"])
        # Language models check their own arrays.
        for folder in (folders[key] for key in ("phrases", "tuples") if key in folders):
            _require_unchanged(folder, ".npy")
        self._first_weights, self.weights = (read_weights(folder, "utf-8") for folder in weights)
        self._options_for = open_translator(folders, self.config.decoder)
        self._models = {feature: open_scorer(path) for feature, path in models.items() if lm is None}
        self._second_pass = None
        if second_pass:
            added = in_search(self._models[FORWARD], self.config)
            self._second_pass = added, read_weights(second_pass, "utf-8")
        self._in_search = None
        self._rate = arguments.dynamic_rate
        self._has_learned = False
        if lm is not None:
            model = as_model(lm, lm_encoding)
            if direction_of(model) != "forward":
                raise UserError(
                    f"{name_of(lm)} does not read from left to right, as the search does. Translate with "
                    "write_graphs=true, and give it to rnnlm-rescore."
                )
            self._in_search = InSearch(
                model.feature_name + "0", model, arguments.beam or SEARCH_BEAM, arguments.history
            )
            # It takes the weight of the last rescoring model, and the decoder's n-gram that of any beside it.
            tuned, names = self.weights.features, list(models)
            shares = tuned[NGRAM][0] if names[1:] else 0.0, tuned[names[-1]][0]
            self.weights = search_weights(self._first_weights, self.weights, *shares, self._in_search.name)
            self._first_weights = self.weights

    def learn(self, translation: str) -> None:
        model = self.start_learning()
        tokens = " ".join(next(self.target_normalizer.sentences([translation])))
        if words := next(model.normalizer.for_tokens().sentences([tokens])):
            # A learning copy updates itself on whatever it scores.
            list(model.log10_probs([model.vocabulary.encode([*words, END])]))

    def start_learning(self) -> IncrementalModel:
        """Replace the model in the search by a learning copy, if that is not done yet, and return it."""
        if self._in_search is None:
            raise UserError("Only a network within the search can learn from corrections. Give it as lm=.")
        model = cast(IncrementalModel, self._in_search.model)
        if not self._has_learned:
            model = learning_copy(model, self._rate, "corrections")
            self._in_search, self._has_learned = self._in_search._replace(model=model), True
        return model

    def check_tags(self, has_tags: bool) -> None:
        if has_tags != bool(self.config.tuples.tags):
            raise UserError(
                "The experiment had no tuples.tags. Leave out tags=."
                if has_tags
                else "The experiment's patterns work on your tags. Give those of the text as tags=."
            )

    def lists(
        self, text: Sentences, tags: Sentences | None, graphs: Path | None = None, first_id: int = 0
    ) -> NBest:
        """Decode `text` into N-best lists with the system's features, writing any graphs into `graphs`."""
        self.check_tags(tags is not None)
        options, config = self._options_for(text, tags), self.config
        decoder = Decoder(options, config.decoder, self._in_search)
        lists = decoder.decode(self._first_weights, config.size, graphs, first_id)
        if self._second_pass is None:
            return self._rescored(lists, text)
        added, weights = self._second_pass
        further = Decoder(options, config.decoder, added).decode(weights, config.size)
        return self._rescored(lists, text).joined(self._rescored(further, text)).distinct(self.weights)

    def _rescored(self, lists: NBest, text: Sentences) -> NBest:
        scores = {
            name: model_scores(lists, model, name == TUPLE_NETWORK, text)
            for name, model in self._models.items()
        }
        return in_place_of(lists, LM, scores) if scores else lists


def _require_unchanged(stage: Path, suffix: str) -> None:
    for file in changed_files(stage, read_manifest(stage, STAGE)):
        if file.suffix == suffix:
            raise UserError(
                f"{file} is damaged or missing. Restore it from a copy, or make it again: "
                "rnnlm-experiment out=FOLDER resume=true"
            )


def _finished_description(root: Path) -> Manifest:
    description = read_experiment(root)
    if description["system"] is None:
        raise UserError(
            f"The experiment in {root} has not finished. Go on with rnnlm-experiment out=FOLDER resume=true"
        )
    if not description["system"]:
        raise UserError(
            f"The experiment in {root} has no translator: it was given lists. Use its models with "
            "rnnlm-tune and rnnlm-rescore."
        )
    return description


def _system_tuned_for(lm: Path | None, root: Path, best: Manifest) -> Manifest:
    """The best system on dev that has this model, or else the best that has a network of words."""

    def fit(system: Manifest) -> tuple[bool, bool, bool]:
        others = [(root / path).resolve() for name, path in system["models"].items() if name != NGRAM]
        return TUPLE_NETWORK not in system["models"], lm is not None and lm.resolve() in others, bool(others)

    # With `lm=`, nothing is rescored, so weights that count on attention models would not fit.
    return max(
        (one for one in (best, *best["others"]) if one["models"].keys().isdisjoint(FEATURES.values())),
        key=fit,
    )
