"""The metrics log: one JSON object a line."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"


def read_metrics(run_folder: Path) -> list[dict[str, Any]]:
    path = run_folder / METRICS_FILE
    if not path.exists():
        return []
    records = []
    for line in path.read_bytes().splitlines():
        # A crash can leave a line cut short.
        with suppress(ValueError):
            records.append(json.loads(line))
    return records
