"""Build an n-gram language model.

usage: rnnlm-ngram [key=value ...]

  rnnlm-ngram task=ptb out=kn5
  rnnlm-ngram data.train=train.txt data.test=test.txt ngram.order=3 arpa=model.arpa
  rnnlm-ngram -m task=ptb ngram.order=3,4,5 out=my-sweep

  task=     demo, tourist, ptb, xerox, btec, pydocs, europarl or europarl_small"""

from dataclasses import replace

from rnnlm_jax.cli.destination import destination
from rnnlm_jax.core.files import user_path
from rnnlm_jax.models.loading import holds_model, load
from rnnlm_jax.ngram.config import NgramArguments

Keys = NgramArguments


def run(keys: Keys) -> None:
    keys.check()
    from rnnlm_jax.ngram.run import train_ngram  # Numba is slow to import.

    if isinstance(keys.vocabulary, str) and holds_model(user_path(keys.vocabulary)):
        keys.vocabulary = load(keys.vocabulary)
    with destination(keys.out, "ngram") as out:
        result = train_ngram(**vars(replace(keys, out=out.folder)))
        print(f"Model:                 order {keys.ngram.order}, {keys.ngram.smoothing}")
        print(f"N-grams by order:      {' / '.join(f'{count:,}' for count in result.ngrams)}")
        if result.weights:
            print(f"Weights by order:      {' / '.join(f'{weight:.4f}' for weight in result.weights)}")
        if result.valid is not None:
            print(f"Validation perplexity: {result.valid}")
        if result.test is not None:
            print(f"Test perplexity:       {result.test}")
        out.show("Model folder:         ", result.folder)
        if keys.arpa is not None:
            print(f"ARPA file:             {keys.arpa}")
