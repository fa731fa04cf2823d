"""Words/s of `pytorch_model.py` on a GPU if there is one, in each way that a PyTorch user might run it.

It reads word ids, by falling count, from a .npy file, and prints its figures as JSON.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch
from pytorch_model import WINDOW, Model, train_on
from torch import Tensor

PRECISIONS = {"tf32": None, "bfloat16": torch.bfloat16}
_STEPS = 16


def words_per_second(model: Model, streams: Tensor, precision: str, seconds: float) -> float:
    def train() -> None:
        train_on(model, streams, 1.0, PRECISIONS[precision])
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
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = torch.from_numpy(np.load(arguments.ids)).long().to(device)
    rows = []
    for count, precision, sparse in product(arguments.streams, PRECISIONS, (True, False)):
        with torch.device(device):
            model = Model(arguments.words, arguments.hidden, sparse)
        streams = ids[: count * (_STEPS * WINDOW + 1)].view(count, -1).T.contiguous()
        row = {"streams": count, "precision": precision, "sparse_embeddings": sparse}
        rows.append(
            row | {"words_per_second": words_per_second(model, streams, precision, arguments.seconds)}
        )
    print(json.dumps({"version": torch.__version__, "device": device, "rows": rows}))


if __name__ == "__main__":
    main()
