"""Words/s of `pytorch_model.py` on a GPU if there is one, in each way that a PyTorch user might run it.

It reads word ids, by falling count, from a .npy file, and prints its figures as JSON.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_model import CELLS, CPU_CLUSTERS, WINDOW, Clusters, Model, train_on
from torch import Tensor

# The weights' dtype, and autocast's.
PRECISIONS = {
    "tf32": (torch.float32, None),
    "bfloat16 autocast": (torch.float32, torch.bfloat16),
    "bfloat16 weights": (torch.bfloat16, None),
}
# Each cluster makes the host wait for the GPU, so fewer and larger ones may win there.
CLUSTERS = [
    CPU_CLUSTERS,
    Clusters((2000, 10_000), 4.0),
    Clusters((4000, 20_000), 4.0),
    Clusters((8000,), 4.0),
    Clusters((2000, 10_000, 40_000), 4.0),
]
STEPS = 16


def words_per_second(model: Model, streams: Tensor, autocast: torch.dtype | None, seconds: float) -> float:
    def train() -> None:
        train_on(model, streams, 1.0, autocast)
        # Reading a weight waits for the device.
        if not torch.isfinite(model.get_parameter("recurrence.weight_hh_l0").sum()):
            raise ArithmeticError("Training diverged.")

    train()
    began, rounds = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        train()
        rounds += 1
    return rounds * streams[1:].numel() / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", type=Path)
    parser.add_argument("--words", type=int, required=True)
    parser.add_argument("--hidden", type=int, required=True)
    parser.add_argument("--streams", type=int, nargs="+", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    # On most CPUs, oneDNN refuses an LSTM in bfloat16.
    torch.backends.mkldnn.enabled = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = torch.from_numpy(np.load(arguments.ids)).long().to(device)

    def timed(way: dict[str, Any], seconds: float) -> dict[str, Any]:
        dtype, autocast = PRECISIONS[way["precision"]]
        with torch.device(device):
            model = Model(
                arguments.words, arguments.hidden, way["sparse_embeddings"], way["model"], way["clusters"]
            )
        streams = ids[: way["streams"] * (STEPS * WINDOW + 1)].view(way["streams"], -1).T.contiguous()
        return way | {"words_per_second": words_per_second(model.to(dtype), streams, autocast, seconds)}

    trials, rows = [], []
    for cell, count in product(CELLS, arguments.streams):
        best = {"model": cell, "streams": count, "precision": "bfloat16 weights", "sparse_embeddings": False}
        # One choice at a time, since all combinations would take minutes.
        choices = {"clusters": CLUSTERS, "precision": PRECISIONS, "sparse_embeddings": (False, True)}
        for key, values in choices.items():
            tried = [timed(best | {key: value}, arguments.seconds / 10) for value in values]
            best = max(tried, key=lambda trial: trial["words_per_second"])
            trials += tried
        rows.append(timed(best, arguments.seconds))
    print(json.dumps({"version": torch.__version__, "device": device, "rows": rows, "trials": trials}))


if __name__ == "__main__":
    main()
