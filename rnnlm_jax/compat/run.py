"""Doing what the flags ask, in rnnlm's order: train, test, generate."""

from pathlib import Path

from rnnlm_jax.compat.compressing import write_compressed
from rnnlm_jax.compat.flags import Flags
from rnnlm_jax.compat.scoring import generate, score_lists, score_text
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import user_path
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.models.loading import open_model
from rnnlm_jax.neural.model import NeuralModel
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, read_header
from rnnlm_jax.store.kinds import RUN
from rnnlm_jax.store.manifests import holds
from rnnlm_jax.text.reading import existing_file


def run(flags: Flags) -> None:
    path = user_path(flags.rnnlm).absolute()
    for text in (flags.train, flags.valid, flags.lm_prob, flags.test):
        if text is not None and not (text == "-" and flags.nbest):
            existing_file(text)
    if path.exists() or not flags.train:
        _settle_flags(flags, path)
    if flags.train:
        from rnnlm_jax.compat.training import train_model  # Orbax is slow to import.

        train_model(flags, path)
    if flags.compress:
        write_compressed(flags, path)
    if flags.test or flags.gen:
        model = open_model(path)
        assert isinstance(model, NeuralModel)
        if model.defect:
            raise UserError(f"{path} is not UTF-8, so its words would match no text. Convert it with iconv.")
        if flags.test:
            score = score_lists if flags.nbest else score_text
            score(flags, model)
        if flags.gen:
            generate(flags, model)


def _settle_flags(flags: Flags, path: Path) -> None:
    """Take from a saved model what rnnlm takes from it. Flags that say otherwise are refused."""
    if not path.exists():
        raise UserError(f"The model {path} does not exist. Check the path.")
    if not is_rnnlm_file(path):
        advice = "Convert it with rnnlm-export" if holds(path, RUN) else "Give another -rnnlm"
        raise UserError(f"{path} is no rnnlm model. {advice}.")
    header = read_header(path)
    # Our own models have one more unit than was asked for, and no more classes than words.
    classes = header["classes"]
    if classes >= header["words"]:
        classes = max(classes, vars(flags)["class"])
    stored = {
        "hidden": flags.hidden if flags.hidden == header["hidden"] - 1 else header["hidden"],
        "class": classes,
        "direct": header["direct"] / 1_000_000,
        "direct-order": header["direct_order"],
        "independent": header["independent"],
        "old-classes": header["old_classes"],
        "binary": header["binary"],
        "bptt": max(header["bptt"] - 1, 0),
        "bptt-block": max(header["bptt_block"], 1),
    }
    changeable = ("binary", "bptt", "bptt-block") if flags.train else ()
    for name, value in stored.items():
        key = name.replace("-", "_")
        if name not in flags.given:
            setattr(flags, key, value)
        elif name == "independent" and not value:
            warn(f"As in rnnlm, -independent is ignored: {path} was made without it.")
            flags.independent = False
        elif vars(flags)[key] != value and name not in changeable:
            how_made = f"was made with -{name} {value:g}" if value else "was made without it"
            raise UserError(
                f"-{name} cannot be honoured: {path} {how_made}. Leave it out, or train a new -rnnlm."
            )
