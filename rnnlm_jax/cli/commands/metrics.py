"""Score translations: BLEU, NIST, TER, chrF(++), WER, CER, PER, SER and METEOR, with 95% intervals.

usage: rnnlm-metrics hyp=FILE refs=[FILE,...] [key=value ...]"""

from dataclasses import replace

from tabulate import tabulate

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.metrics.config import MetricsArguments
from rnnlm_jax.store.kinds import RESULT

Keys = MetricsArguments


def run(keys: Keys) -> None:
    from rnnlm_jax.metrics.run import SENTENCES_FILE, score_translations  # sacreBLEU is slow to import.

    with destination(keys.out, "metrics", SENTENCES_FILE if keys.per_sentence else RESULT.file) as out:
        result = score_translations(**vars(replace(keys, out=out.folder)))
        rows = []
        for name, score in result.scores.items():
            shown = "{:.4f}" if name == "nist" else "{:.2f}"
            row = {
                "metric": {"chrf": "chrF", "chrfpp": "chrF++"}.get(name, name.upper()),
                "score": shown.format(score),
                "95% interval": " to ".join(map(shown.format, result.intervals[name])),
            }
            if result.baseline:
                row |= {"baseline": shown.format(result.baseline[name]), "p": f"{result.p_values[name]:.3f}"}
            rows.append(row | {"settings": result.signatures[name]})
        print(tabulate(rows, "keys", disable_numparse=True))
        out.show("Scores:", out.folder)
