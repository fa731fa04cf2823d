"""Time small jobs with warm caches, each as a whole process, in turn with a peer's.

    RNNLM_DATA=DATA python benchmarks/start_up.py --rnnlm BINARY

Run it on an idle Linux machine with two cores. docs/benchmarks.md has the method.
"""

import compileall
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from beside_peers import target, texts_of
from command_line import run_benchmarks
from programs import Figures, Texts, run_ours, time_rnnlm_on_list, train_rnnlm
from rescoring import SMALL_NETWORK, moses_file, train_network

import rnnlm_jax
from rnnlm_jax.hypotheses.reader import HypothesisReader


def make_network(folder: Path) -> None:
    """Trains for one step, since the weights do not matter here."""
    train_network(folder, *SMALL_NETWORK, "train.max_steps=1")


def alternate(ours: Callable[[], Figures], peer: Callable[[], Figures], rounds: int) -> Figures:
    """Each one's seconds, and the `ratio` of our median to the peer's.

    A first run of ours fills its caches. Then each of the peer's `rounds` lies between two of ours, since a
    shared machine's speed drifts.
    """
    ours()
    seconds = [run()["seconds"] for run in [ours, *[peer, ours] * rounds]]
    ratio = statistics.median(seconds[::2]) / statistics.median(seconds[1::2])
    return {"our_seconds": seconds[::2], "peer_seconds": seconds[1::2], "ratio": ratio}


def three_lines(_: Path, scratch: Path) -> Figures:
    text = scratch / "text"
    text.write_bytes(b"".join(moses_file("heldout.sw").read_bytes().splitlines(keepends=True)[:3]))
    run_ours("rnnlm-ngram", scratch, f"data.train={moses_file('train.sw')}", f"out={scratch / 'ngram'}")
    make_network(scratch / "network")
    evaluate = partial(run_ours, "rnnlm-eval", scratch, f"text={text}", f"out={scratch / 'scores'}")
    sacrebleu = partial(run_ours, "sacrebleu", scratch, str(text), "--input", str(text), "--score-only")
    ngram, network = (
        alternate(partial(evaluate, f"lm={scratch / name}"), sacrebleu, rounds=8)
        for name in ("ngram", "network")
    )
    targets = [
        target("time with an n-gram model over sacrebleu's", ngram["ratio"], at_most=4),
        target("time with a network over sacrebleu's", network["ratio"], at_most=8),
    ]
    return {"ngram": ngram, "network": network, "targets": targets}


def bleu(_: Path, scratch: Path) -> Figures:
    lines = moses_file("dev.sw").read_bytes().splitlines(keepends=True)
    hyp, ref = scratch / "hyp", scratch / "ref"
    hyp.write_bytes(b"".join(line.partition(b" ")[2] or line for line in lines[:100]))
    ref.write_bytes(b"".join(lines[:100]))
    times = alternate(
        partial(run_ours, "rnnlm-metrics", scratch, f"hyp={hyp}", f"refs={ref}", "metrics=[bleu]", "out=-"),
        partial(run_ours, "sacrebleu", scratch, str(ref), "--input", str(hyp), "--metrics", "bleu"),
        rounds=12,
    )
    return times | {"targets": [target("time over sacrebleu's", times["ratio"], at_most=2.5)]}


def tourist(rnnlm: Path, scratch: Path) -> Figures:
    texts = texts_of("tourist")

    def new_folder() -> Path:
        return Path(tempfile.mkdtemp(dir=scratch))

    times = alternate(
        lambda: run_ours("rnnlm-train", scratch, "task=tourist", f"out={new_folder()}"),
        lambda: train_rnnlm(str(rnnlm), texts, new_folder(), "-hidden 50 -class 200 -bptt 5 -independent"),
        rounds=2,
    )
    return times | {"targets": [target("time over rnnlm's", times["ratio"], at_most=0.5)]}


def list_scoring(rnnlm: Path, scratch: Path) -> Figures:
    run, network, plain = moses_file("run7.best100.out.gz"), scratch / "network", scratch / "plain"
    make_network(network)
    hypotheses = HypothesisReader(rnnlm_jax.DecoderOutput([run])).lists()
    plain.write_text("".join(f"{h.sentence} {h.text}\n" for h in hypotheses), encoding="utf-8")
    texts = Texts(str(moses_file("train.sw")), str(moses_file("heldout.sw")), str(plain))
    times = alternate(
        lambda: run_ours("rnnlm-rescore", scratch, f"nbest={run}", f"lm={network}", f"out={scratch / 'out'}"),
        time_rnnlm_on_list(str(rnnlm), texts, scratch, "-hidden 100 -class 150 -independent"),
        rounds=2,
    )
    return times | {"targets": [target("speed over rnnlm -nbest's", 1 / times["ratio"], at_least=8)]}


if __name__ == "__main__":
    # pip compiles what it installs, but a checkout has no bytecode under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(Path(rnnlm_jax.__file__).parent, quiet=1)
    run_benchmarks(__doc__, "rnnlm", "the rnnlm binary", three_lines, bleu, tourist, list_scoring)
