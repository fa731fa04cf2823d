"""Rescore the lists of a real Moses run with attention models, and time one beside PyTorch.

    RNNLM_DATA=DATA python benchmarks/attention.py --keep FOLDER

Models that FOLDER holds are not trained again. Run it on an idle Linux machine with two cores, with PyTorch
installed. docs/attention.md has the method.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from beside_peers import target
from command_line import run_benchmarks
from programs import Figures, run_ours
from rescoring import HALVES, SEEDS, moses_file

from rnnlm_jax import (
    DecoderOutput,
    MetricOptions,
    TuneConfig,
    load,
    rescore,
    score_translations,
    translate,
    tune,
)
from rnnlm_jax.hypotheses.reader import HypothesisReader

KINDS = {"forward": (), "backward": ("model.direction=backward",), "channel": ("model.channel=true",)}
LISTS = "run7.best100.out.gz"
# So few sentences that PyTorch's rounds are short, from all over the list.
EVERY = 4


def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").splitlines()


def train(folder: Path, *keys: str) -> Figures:
    """result.json, with the whole process's seconds."""
    record = folder.with_suffix(".json")
    if not record.exists():
        folder.parent.mkdir(exist_ok=True)
        texts = f"data.train={moses_file('train.sw')}", f"data.valid={moses_file('heldout.sw')}"
        cost = run_ours("rnnlm-train", folder.parent, *texts, *keys, f"out={folder}")
        record.write_text(json.dumps(json.loads((folder / "result.json").read_text()) | cost))
    return dict(json.loads(record.read_text()))


def train_attention(folder: Path, *keys: str) -> Figures:
    sources = f"data.source.train={moses_file('train.en')}", f"data.source.valid={moses_file('heldout.en')}"
    return train(folder, "model=attention", *sources, *keys)


def compared(*systems: list[str]) -> Figures:
    """The second system's BLEU, and its gain on the first and that gain's p-value."""
    options = MetricOptions(tokenize="none")
    found = score_translations(
        systems[1], [moses_file("dev.sw")], baseline=systems[0], metrics=["bleu"], options=options
    )
    bleu = found.scores["bleu"]
    return {"bleu": bleu, "gain": bleu - found.baseline["bleu"], "p_value": found.p_values["bleu"]}


def over_both_folds(scored: Path, scratch: Path, config: TuneConfig) -> Figures:
    """Each half of the list is ranked under weights that were tuned on the other."""
    first, best = [], []
    for tested, tuned_on in (HALVES, HALVES[::-1]):
        output = DecoderOutput([scored], sentences=tuned_on)
        weights = tune(
            output, [moses_file("dev.sw")], scratch / "tuned", config=config, overwrite=True
        ).folder
        # The features that were not tuned get 0.
        output = DecoderOutput([scored], sentences=tested, strict_weights=False)
        folder = rescore(output, scratch / "best", weights=weights).folder
        first += lines_of(folder / "first.txt")
        best += lines_of(folder / "best.txt")
    return compared(first, best)


def gains(keep: Path, scratch: Path) -> Figures:
    runs = {kind: train_attention(keep / kind, *keys) for kind, keys in KINDS.items()}
    runs["network"] = train(keep / "network", "recipe=rescoring")
    began = time.monotonic()
    output, models = DecoderOutput([moses_file(LISTS)]), [keep / name for name in runs]
    scored = rescore(output, keep / "scored", lms=models, source=moses_file("dev.en"))
    figures: Figures = {"runs": runs, "scoring_seconds": time.monotonic() - began}
    forward, backward, channel, network, length = scored.features_added
    for names in ([network], [forward], [forward, backward], [forward, backward, channel]):
        config = TuneConfig(features=",".join([*names, length]))
        figures[" ".join(names)] = over_both_folds(scored.folder, scratch, config)
    for method in ("simplex", "expected"):
        figures[method] = [
            over_both_folds(scored.folder, scratch, TuneConfig(seed=seed, method=method)) for seed in SEEDS
        ]
    translations = lines_of(translate(keep / "forward", moses_file("dev.en"), scratch / "own").best)
    figures["beam_search"] = compared(lines_of(scored.folder / "first.txt"), translations)
    by_seed = [one["gain"] for one in figures["expected"]]
    targets = [
        target("BLEU gained over both folds", statistics.mean(by_seed), at_least=3.5),
        target("its range over the tuner's seeds", max(by_seed) - min(by_seed), at_most=0.15),
        target("seconds to train all models", sum(run["seconds"] for run in runs.values()), at_most=3600),
    ]
    return figures | {"targets": targets}


def speeds(keep: Path, scratch: Path) -> Figures:
    """The programs take turns. PyTorch gets the faster of its two output layers for each job."""
    train_attention(scratch / "first", "train.max_steps=1")
    model: Any = load(scratch / "first")
    settings = json.loads((scratch / "first/run.json").read_text())["config"]
    sources = lines_of(moses_file("dev.en"))
    lists: dict[str, dict[str, None]] = defaultdict(dict)
    for entry in HypothesisReader(DecoderOutput([moses_file(LISTS)])).lists():
        if entry.sentence % EVERY == 0:
            lists[sources[entry.sentence]][entry.text] = None
    pairs = list(zip(*((source, text) for source, texts in lists.items() for text in texts), strict=True))
    ranks = (-model.vocabulary.counts).argsort().argsort()

    def ids(line: str) -> list[int]:
        return ranks[model.vocabulary.encode([*model.normalizer.tokens_of(line), "</s>"])].tolist()

    window, source_window = (settings["train"][key] for key in ("max_length", "max_source_length"))
    training = zip(*(map(ids, lines_of(moses_file(f"train.{side}"))) for side in ("en", "sw")), strict=True)
    texts = {
        "words": len(ranks),
        "train": [pair for pair in training if len(pair[0]) <= source_window and len(pair[1]) <= window],
        "lists": [(ids(source), list(map(ids, texts))) for source, texts in lists.items()],
    }
    (scratch / "ids.json").write_text(json.dumps(texts))
    peer = [sys.executable, str(Path(__file__).with_name("pytorch_attention.py")), str(scratch / "ids.json")]
    peer += [f"--hidden={settings['model']['hidden']}", f"--dropout={settings['train']['dropout']}"]
    peer += [f"--tokens={window * settings['train']['streams']}"]
    model.score_pairs(*pairs)
    rounds = []
    for number in range(3):
        ours = {
            "words_per_second": train_attention(scratch / f"run{number}", "train.max_steps=200")[
                "words_per_second"
            ]
        }
        began = time.monotonic()
        model.score_pairs(*pairs)
        ours["scoring_seconds"] = time.monotonic() - began
        theirs = [json.loads(subprocess.check_output([*peer, *flags])) for flags in ([], ["--adaptive"])]
        rounds.append({"ours": ours, "full": theirs[0], "adaptive": theirs[1]})
        rounds[-1]["training"] = ours["words_per_second"] / max(one["words_per_second"] for one in theirs)
        rounds[-1]["scoring"] = min(one["scoring_seconds"] for one in theirs) / ours["scoring_seconds"]
    targets = [
        target(f"{job} speed over PyTorch's", statistics.median(one[job] for one in rounds), at_least=least)
        for job, least in (("training", 2), ("scoring", 5))
    ]
    return {"hypotheses": len(pairs[0]), "rounds": rounds, "targets": targets}


if __name__ == "__main__":
    run_benchmarks(__doc__, "keep", "where to keep the models", gains, speeds)
