"""A recurrent language model as a PyTorch user who wants speed would write it. It needs PyTorch and NumPy.

It reads word ids, by falling count, from train.npy, valid.npy and test.npy, and prints its figures as JSON.
`accelerator.py` times the same model on a GPU, where cuDNN runs the recurrence.
"""

import argparse
import json
import math
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

WINDOW = 16
CELLS = {"elman": nn.RNN, "lstm": nn.LSTM}


class Clusters(NamedTuple):
    """The adaptive softmax's settings."""

    cutoffs: tuple[int, ...] = (500, 3000, 20_000)
    div_value: float = 3.0


CPU_CLUSTERS = Clusters()


class Model(nn.Module):
    def __init__(
        self,
        words: int,
        hidden: int,
        sparse: bool = True,
        cell: str = "elman",
        clusters: Clusters = CPU_CLUSTERS,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, hidden, sparse=sparse)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.recurrence = CELLS[cell](hidden, hidden)
        cutoffs = [cutoff for cutoff in clusters.cutoffs if cutoff < words - 1] or [words // 2]
        self.output = nn.AdaptiveLogSoftmaxWithLoss(
            hidden, words, cutoffs, clusters.div_value, head_bias=True
        )

    def forward(self, words: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The log probabilities of the known `words` [time, streams] after the first, and the last state."""
        states, last = self.recurrence(self.embedding(words[:-1].clamp(min=0)), state)
        if torch.is_autocast_enabled(states.device.type):
            # The adaptive softmax wants its input in the dtype of autocast's log_softmax.
            states = states.float() if states.is_cuda else states.bfloat16()
        last = tuple(part.detach() for part in last) if isinstance(last, tuple) else last.detach()
        return self.output(states.flatten(0, 1), words[1:].flatten().clamp(min=0)).output, last


@torch.no_grad()
def perplexity(model: Model, ids: Tensor) -> float:
    words, state, total = nn.functional.pad(ids, (1, 0))[:, None], None, 0.0
    for first in range(0, len(ids), 1024):
        window = words[first : first + 1025]
        log_probs, state = model(window, state)
        total += float(log_probs[window[1:, 0] >= 0].sum())
    return math.exp(-total / int((ids >= 0).sum()))


def train_on(model: Model, streams: Tensor, rate: float, autocast: torch.dtype | None = None) -> None:
    optimizer, state = torch.optim.SGD(model.parameters(), lr=rate), None
    dense = [*model.recurrence.parameters(), *model.output.parameters()]
    for first in range(0, len(streams) - 1, WINDOW):
        with torch.autocast(streams.device.type, autocast, enabled=autocast is not None):
            log_probs, state = model(streams[first : first + WINDOW + 1], state)
        optimizer.zero_grad()
        (-log_probs.mean()).backward()
        nn.utils.clip_grad_norm_(dense, 0.25)
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hidden", type=int, required=True)
    parser.add_argument("--streams", type=int, required=True)
    parser.add_argument("--epochs", type=float, required=True, help="below 1, that share of each stream")
    parser.add_argument("--rate", type=float, default=4.0, help="the default did best on validation text")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    train, valid, test = (
        torch.from_numpy(np.load(arguments.folder / f"{part}.npy")).long()
        for part in ("train", "valid", "test")
    )
    model = Model(int(train.max()) + 1, arguments.hidden)
    streams = train[: len(train) - len(train) % arguments.streams].view(arguments.streams, -1).T
    streams = streams[: int(len(streams) * arguments.epochs)].contiguous()

    epochs, rate, seconds, found = math.ceil(arguments.epochs), arguments.rate, 0.0, [math.inf]
    for _ in range(epochs):
        began = time.monotonic()
        train_on(model, streams, rate)
        seconds += time.monotonic() - began
        found.append(perplexity(model, valid))
        rate /= 1 if found[-1] < 0.97 * found[-2] else 2
    figures = {
        "words_per_second": epochs * streams[1:].numel() / seconds,
        "seconds": seconds,
        "valid_perplexity": found[-1],
        "test_perplexity": perplexity(model, test),
        "version": torch.__version__,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
