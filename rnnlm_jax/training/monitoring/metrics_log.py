"""The metrics log: one JSON object a line."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

METRICS_FILE = "metrics.jsonl"


def read_metrics(run_folder: Path) -> list[dict[str, Any]]:
    path, records = run_folder / METRICS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        # A crash can leave a line cut short.
        with suppress(ValueError):
            records.append(json.loads(line))
    return records
