"""`translate`: new text through a finished experiment's best system."""

from dataclasses import dataclass
from pathlib import Path

from rnnlm_jax.errors import UserError
from rnnlm_jax.experiment.config import ExperimentConfig, from_fields
from rnnlm_jax.experiment.stages import read_description
from rnnlm_jax.files import EXPERIMENT_FILE, PathLike, reading, replacing, result_folder, write_result
from rnnlm_jax.lm.loading import open_model
from rnnlm_jax.ngram.storage import load_ngram
from rnnlm_jax.rescoring.weights import read_weights
from rnnlm_jax.text.parallel import require_short
from rnnlm_jax.text.reading import empty_text_error
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.options import LM
from rnnlm_jax.translation.phrase_table import PhraseTable

BEST_FILE, NBEST_FILE, GRAPHS_FOLDER = "best.txt", "nbest.txt", "graphs"
_BLOCK_SENTENCES = 1000


@dataclass(frozen=True)
class TranslateResult:
    """`system` is the name of the experiment's row, and `best` the file of translations."""

    folder: Path
    sentences: int
    system: str
    best: Path


def translate(
    system: PathLike,
    text: PathLike,
    out: PathLike | None = None,
    *,
    write_graphs: bool = False,
    encoding: str = "utf-8",
) -> TranslateResult:
    """Translate each line of the file `text`, into the folder `out` (default: a new one under outputs/)."""
    root = Path(system).expanduser()
    description = read_description(root)
    if (parts := description["system"]) is None:
        raise UserError(
            f"The experiment in {root} has not finished. Go on with it: rnnlm-experiment out=FOLDER "
            "resume=true"
        )
    if not parts:
        raise UserError(
            f"The experiment in {root} has no translator: it was given lists. Use its models with "
            "rnnlm-tune and rnnlm-rescore."
        )
    with reading(root / EXPERIMENT_FILE):
        config: ExperimentConfig = from_fields(ExperimentConfig(), description["config"])
        config.decoder.check()
        paths = {key: root / parts[key] for key in ("phrases", "ngram", "first_weights", "weights")}
        model_paths = {feature: root / path for feature, path in parts["models"].items()}
    source = Sentences.of(config.data.normalizer().read(text, encoding))
    if not len(source):
        raise empty_text_error(text)
    require_short(source, text)
    table, ngram = PhraseTable.load(paths["phrases"]), load_ngram(paths["ngram"])
    first_weights, weights = (read_weights(paths[key], "utf-8") for key in ("first_weights", "weights"))
    models = {feature: open_model(path) for feature, path in model_paths.items()}

    folder = result_folder(out, "translate")
    if any(
        path.exists() and path.samefile(Path(text).expanduser())
        for path in (folder / BEST_FILE, folder / NBEST_FILE)
    ):
        raise UserError(f"{text} would be replaced by its translation. Give another out=.")
    graphs = folder / GRAPHS_FOLDER if write_graphs else None
    if graphs:
        graphs.mkdir(exist_ok=True)
        for earlier in graphs.glob("[0-9]*.wg"):
            earlier.unlink()
    with (
        replacing(folder / BEST_FILE) as best_path,
        replacing(folder / NBEST_FILE) as nbest_path,
        best_path.open("w", encoding="utf-8", newline="\n") as best,
        nbest_path.open("w", encoding="utf-8", newline="\n") as nbest,
    ):
        for first in range(0, len(source), _BLOCK_SENTENCES):
            decoder = Decoder(
                source.select(slice(first, first + _BLOCK_SENTENCES)), table, ngram, config.decoder
            )
            lists = decoder.decode(first_weights, config.size, graphs, first)
            lists = lists.with_features(
                LM, {feature: lists.log10_probs(model) for feature, model in models.items()}
            )
            best.writelines(f"{line}\n" for line in lists.best(weights).texts())
            nbest.writelines(lists.lines(weights, first))
    write_result(folder, {"sentences": len(source), "system": parts["name"]})
    return TranslateResult(folder, len(source), parts["name"], folder / BEST_FILE)
