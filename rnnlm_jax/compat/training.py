"""`-train`: our trainer, with rnnlm's model file and progress lines."""

import logging
import math
import shutil
from pathlib import Path

from rnnlm_jax.compat.flags import ALPHA, Flags
from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import scratch_path
from rnnlm_jax.neural.config import ModelConfig
from rnnlm_jax.neural.storage.rnnlm_conversion import as_rnnlm
from rnnlm_jax.neural.storage.rnnlm_file import is_rnnlm_file, write_file
from rnnlm_jax.store.named_files import output_file
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.training.callbacks import Validation
from rnnlm_jax.training.config import RunConfig, TrainArguments, TrainConfig
from rnnlm_jax.training.run import run_training
from rnnlm_jax.training.signals import Interrupted

log = logging.getLogger(__name__)


def train_model(flags: Flags, path: Path) -> None:
    """Go on from the model at `path` if there is one. Each pass that is the best so far replaces it."""
    (config := _config(flags, path)).check()
    output_file(path, "-rnnlm", "rnnlm model", is_rnnlm_file)
    output_file(
        f"{path}.output.txt",
        "-rnnlm",
        "log",
        lambda _: True,
        filter(None, (flags.train, flags.valid, flags.test)),
    )
    print(f"Starting training using file {flags.train}", flush=True)
    if config.init:
        print("Restoring network from file to continue training...", flush=True)

    def watch(record: Validation) -> None:
        number, valid = math.ceil(record["epoch"]) - 1, record.valid
        if record.is_best:
            header = {
                "binary": int(bool(flags.binary)),
                "bptt": flags.bptt + 1,
                "bptt_block": flags.bptt_block,
            }
            write_file(path, as_rnnlm(record.model, str(path), **header))
        line = (
            f"Iter: {number:3d}\tAlpha: {ALPHA * record['rate_scale']:f}\t   "
            f"TRAIN entropy: {math.log2(record['train_perplexity']):.4f}    "
            f"Words/sec: {record['words_per_second']:.1f}   "
        )
        if flags.valid:
            line += f"VALID entropy: {math.log2(valid.perplexity):.4f}"
            with Path(f"{path}.output.txt").open("a") as results:
                results.write(f"\niter: {number}\nvalid log probability: {valid.log10_prob:f}\n")
                results.write(f"PPL net: {valid.perplexity:f}\n")
        print(line, flush=True)

    scratch = scratch_path(path)
    try:
        run_training(TrainArguments(config, scratch, callbacks=[watch]), rate_scale=flags.alpha / ALPHA)
    except Interrupted as stop:
        message = f"Stopped. The same command goes on from the last pass that was saved in {path}."
        raise Interrupted(message, stop.signal_number) from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _config(flags: Flags, path: Path) -> RunConfig:
    if flags.direct and flags.direct_order < 2 and not path.exists():
        raise UserError("-direct-order 1 cannot be honoured: unigram features are the biases. Use 2 or more.")
    model = ModelConfig(
        hidden=flags.hidden,
        classes=vars(flags)["class"],
        class_mass="count" if flags.old_classes else "sqrt",
        state="reset" if flags.independent else "carry",
        learn_classes=False,
        maxent_size=flags.direct * 1_000_000,
        maxent_order=max(flags.direct_order, 2),
    )
    train = TrainConfig(
        bptt=None if flags.bptt else 0,
        window=flags.bptt + flags.bptt_block,
        min_improvement=flags.min_improvement - 1,
        max_epochs=1 if flags.one_iter else flags.max_iter,
    )
    data = DataConfig(flags.train, flags.valid or flags.train)
    if path.exists():
        return RunConfig(data, train=train, seed=flags.rand_seed, init=str(path))
    return RunConfig(data, model, train, seed=flags.rand_seed)
