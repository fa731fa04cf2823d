"""The command line of a benchmark that takes at most one path, such as a peer's."""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from programs import Figures

from rnnlm_jax.core.machine import describe_machine


def run_benchmarks(usage: str, key: str | None, key_help: str, *tasks: Callable[..., Figures]) -> None:
    """Each task takes the path `--key`, if any, and an empty folder, and gives figures with `targets`."""
    by_name = {task.__name__: task for task in tasks}
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawTextHelpFormatter)
    if key:
        parser.add_argument(f"--{key}", type=Path, required=True, help=key_help)
    parser.add_argument("--tasks", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--out", type=Path, default=Path("outputs", f"{Path(sys.argv[0]).stem}.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    paths = [getattr(arguments, key).absolute()] if key else []
    report: Figures = {"version": 1, "machine": describe_machine()}
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            report[name] = by_name[name](*paths, Path(scratch))
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
        for row in report[name]["targets"]:
            print(f"{name}: {row['name']}: {row['measured']} ({'met' if row['met'] else 'MISSED'})")
