"""Train a class-factored neural language model.

usage: rnnlm-train [key=value ...]

  rnnlm-train                       the demo, on synthetic text
  rnnlm-train data.train=train.txt data.valid=dev.txt model.hidden=400 out=my-run
  rnnlm-train model=attention data.source.train=train.es data.train=train.en out=es-en
  rnnlm-train out=my-run resume=true
  rnnlm-train -m task=ptb model.hidden=100,200 model.classes=50,100 out=my-sweep

  task=     demo, tourist, ptb, xerox, btec, pydocs, europarl or europarl_small
  model=    elman, feedforward, lstm, gru, mingru, backward, bidirectional or attention
  recipe=   tuned settings, such as ptb_lstm; rnnlm is Mikolov's SGD"""

from dataclasses import KW_ONLY, replace

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.machine import process_start
from rnnlm_jax.core.settings import setting
from rnnlm_jax.lm.perplexity import spoken
from rnnlm_jax.lm.protocols import LanguageModel, direction_of
from rnnlm_jax.models.sampling import sample
from rnnlm_jax.training.config import TrainArguments


class Keys(TrainArguments):
    _: KW_ONLY
    samples: int | None = setting(
        None, "Sentences to print at the end. By default 5 for the demo, and else 0.", low=0
    )


def run(keys: Keys) -> None:
    keys.check()
    with destination(keys.out, "train") as out:
        _train(replace(keys, out=out.folder, began=process_start()))


def _train(keys: Keys) -> None:
    # JAX takes seconds to import.
    from rnnlm_jax.training.hosts import leads
    from rnnlm_jax.training.run import run_training

    result = run_training(keys)
    # Every process holds a part of the model, so all take part in sampling.
    samples = keys.samples
    if samples is None:
        samples = 5 if keys.config.data.corpus == "demo" else 0
    can_sample = (
        samples > 0 and isinstance(result.model, LanguageModel) and direction_of(result.model) != "both"
    )
    sentences = list(sample(result.model, samples, seed=keys.config.seed)) if can_sample else []
    if not leads():
        return
    measure = spoken(result.valid.measure)
    for label, value in (
        (f"Validation {measure}:", result.valid),
        (f"Test {measure}:", result.test),
        ("Training speed:", f"{result.words_per_second:,.0f} words/s"),
        ("Run folder:", result.folder),
    ):
        if value is not None:
            print(label.ljust(len(measure) + 12), value)
    if sentences:
        print("Sampled sentences:", *sentences, sep="\n  ")
