"""Rescore a recogniser's lists with distilgpt2, beside a plain batched loop of `transformers`.

    RNNLM_DATA=DATA python benchmarks/pretrained.py

It needs the `hf` extra and an idle machine. docs/benchmarks.md has the method.
"""

import math
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from beside_peers import target
from command_line import run_benchmarks
from programs import Figures

import rnnlm_jax
from rnnlm_jax import DecoderOutput
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.models.pretrained import PretrainedModel, as_written

MODEL = "distilbert/distilgpt2"
BATCH = 32
ROUNDS = 4


def lists(name: str) -> Path:
    return Path(os.environ["RNNLM_DATA"], "espnet-librispeech", name)


@torch.inference_mode()
def plain_loop(model: Any, tokenizer: Any, sentences: list[str]) -> np.ndarray:
    """Padded batches of sentences of like length."""
    encoded = [
        [tokenizer.bos_token_id, *ids] for ids in tokenizer(list(map(as_written, sentences))).input_ids
    ]
    order = np.argsort(list(map(len, encoded)))
    scores = np.zeros(len(sentences))
    for first in range(0, len(order), BATCH):
        rows = order[first : first + BATCH]
        batch = tokenizer.pad({"input_ids": [encoded[row] for row in rows]}, return_tensors="pt").to(
            model.device
        )
        logits = model(**batch, use_cache=False).logits[:, :-1]
        log_probs = logits.log_softmax(-1).gather(2, batch.input_ids[:, 1:, None])[..., 0]
        scores[rows] = (log_probs * batch.attention_mask[:, 1:]).sum(1).cpu().numpy() / math.log(10)
    return scores


def speed(_: Path) -> Figures:
    """The two take turns on quarters of dev_other, since a shared machine's speed drifts."""
    entries = list(HypothesisReader(DecoderOutput([lists("dev_other")])).lists())
    ours = PretrainedModel(f"hf:{MODEL}")
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<|endoftext|>")
    seconds = {"ours": 0.0, "plain": 0.0}
    differences = []
    for part in range(ROUNDS):
        sentences = [entry.text for entry in entries if entry.sentence % ROUNDS == part]
        began = time.monotonic()
        found = ours.score(sentences)
        between = time.monotonic()
        expected = plain_loop(model, tokenizer, sentences)
        seconds["ours"] += between - began
        seconds["plain"] += time.monotonic() - between
        differences.append(float(np.abs(found - expected).max()))
    targets = [
        target("largest difference in a log10 probability", max(differences), at_most=0.01),
        target("speed over the plain loop's", seconds["plain"] / seconds["ours"], at_least=1.5),
    ]
    return {"hypotheses": len(entries), "seconds": seconds, "targets": targets}


def word_errors(scratch: Path) -> Figures:
    lms, config = [f"hf:{MODEL}"], rnnlm_jax.TuneConfig("wer", method="simplex")
    tuned = rnnlm_jax.tune(
        DecoderOutput([lists("dev_other")]), [lists("dev_other.text")], config=config, lms=lms
    )
    refs = [lists("test_other.text")]
    test = rnnlm_jax.rescore(
        DecoderOutput([lists("test_other")]), scratch, lms=lms, weights=tuned.folder, refs=refs
    )
    figures = {
        part: {
            name: value for name, value in vars(result).items() if name.startswith(("wer", "cer", "edits"))
        }
        for part, result in (("dev", tuned), ("test", test))
    }
    targets = [target("WER on test_other", test.wer or math.inf, at_most=20.5)]
    return figures | {"weights": tuned.weights, "p_values": test.p_values, "targets": targets}


if __name__ == "__main__":
    run_benchmarks(__doc__, None, "", speed, word_errors)
