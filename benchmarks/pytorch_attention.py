"""The attention model as a PyTorch user who wants speed would write it. It needs PyTorch and NumPy.

It reads subword ids, by falling count, from a JSON file with `words`, `train` and `lists`, and prints its
speeds as JSON. Batches hold pairs of about one length, and nothing keeps the encoder from reading padding.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence


class DecoderLayer(nn.Module):
    def __init__(self, hidden: int, dropout: float) -> None:
        super().__init__()
        self.cell, self.dropout = nn.LSTM(hidden, hidden), nn.Dropout(dropout)
        self.norms = nn.ModuleList(nn.RMSNorm(hidden) for _ in range(2))
        self.keys, self.values = (nn.Linear(hidden, hidden, bias=False) for _ in range(2))

    def forward(self, total: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        total = total + self.dropout(self.cell(self.norms[0](total))[0])
        queries = self.norms[1](total).transpose(0, 1)[:, None]
        keys, values = (part(memory).expand(len(queries), -1, -1, -1) for part in (self.keys, self.values))
        contexts = nn.functional.scaled_dot_product_attention(queries, keys, values, mask)
        return total + self.dropout(contexts[:, 0].transpose(0, 1))


class Model(nn.Module):
    """The output layer is a tied full softmax, or else PyTorch's nearest to word classes."""

    def __init__(self, words: int, hidden: int, dropout: float, is_adaptive: bool) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(words, hidden), nn.Dropout(dropout)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.encoder = nn.LSTM(hidden, hidden // 2, bidirectional=True)
        self.decoder = nn.ModuleList(DecoderLayer(hidden, dropout) for _ in range(2))
        self.norms = nn.ModuleList(nn.RMSNorm(hidden) for _ in range(3))
        cutoffs = [words // 20, words // 4]
        self.adaptive = nn.AdaptiveLogSoftmaxWithLoss(hidden, words, cutoffs, 2.0) if is_adaptive else None

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        """The log probabilities of the `targets` [time, batch] that are not -1. One source may serve all."""
        total = self.dropout(self.embedding(sources.clamp(min=0)))
        total = total + self.dropout(self.encoder(self.norms[0](total))[0])
        memory = self.norms[1](total).transpose(0, 1)[:, None]
        total = self.dropout(self.embedding(nn.functional.pad(targets[:-1].clamp(min=0), (0, 0, 1, 0))))
        for layer in self.decoder:
            total = layer(total, memory, (sources.T >= 0)[:, None, None])
        features, words = self.norms[2](total[targets >= 0]), targets[targets >= 0]
        if self.adaptive:
            return self.adaptive(features, words).output
        return -nn.functional.cross_entropy(features @ self.embedding.weight.T, words, reduction="none")


def padded(sentences: list[list[int]]) -> Tensor:
    return pad_sequence([torch.tensor(ids) for ids in sentences], padding_value=-1)


def training_speed(model: Model, pairs: list[list[list[int]]], tokens: int, seconds: float) -> float:
    """Target tokens a second."""
    pairs = sorted(pairs, key=lambda pair: (len(pair[1]), len(pair[0])))
    numbers = np.cumsum([len(target) for _, target in pairs]) // tokens
    groups = np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(numbers)) + 1)
    batches = [[padded([pairs[index][side] for index in group]) for side in (0, 1)] for group in groups]
    optimizer = torch.optim.AdamW(model.parameters(), 0.001, fused=True)
    began, done = time.monotonic(), 0
    for step, batch in enumerate(np.random.default_rng(1).permutation(len(batches))):
        if step == 5:
            began, done = time.monotonic(), 0
        log_probs = model(*batches[batch])
        optimizer.zero_grad()
        (-log_probs.mean()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        done += len(log_probs)
        if time.monotonic() - began > seconds:
            break
    return done / (time.monotonic() - began)


@torch.inference_mode()
def scoring_seconds(model: Model, lists: list[tuple[list[int], list[list[int]]]]) -> float:
    """Each source is encoded once, and its distinct hypotheses are one batch."""
    model.eval()
    began = time.monotonic()
    for source, hypotheses in lists:
        model(padded([source]), padded(hypotheses))
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--hidden", type=int, required=True)
    parser.add_argument("--tokens", type=int, required=True, help="target tokens in a batch")
    parser.add_argument("--dropout", type=float, required=True)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--adaptive", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(1)
    torch.set_flush_denormal(True)
    texts = json.loads(arguments.file.read_text())
    model = Model(texts["words"], arguments.hidden, arguments.dropout, arguments.adaptive)
    figures = {
        "words_per_second": training_speed(model, texts["train"], arguments.tokens, arguments.seconds),
        "scoring_seconds": scoring_seconds(model, texts["lists"]),
        "version": torch.__version__,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
