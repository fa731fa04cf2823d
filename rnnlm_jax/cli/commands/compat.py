"""Take the place of Mikolov's rnnlm in a script: its flags, its model files and its output.

usage: rnnlm-compat -train FILE -valid FILE -rnnlm MODEL [flags]
       rnnlm-compat -rnnlm MODEL -test FILE [flags]
       rnnlm-compat -rnnlm MODEL -gen WORDS

Training; if MODEL is there already, it goes on from that:
  -hidden 30  -class 100  -old-classes     the sizes, and classes by plain counts
  -bptt 0  -bptt-block 10                  how far errors flow back
  -direct 0  -direct-order 3               millions of maximum-entropy weights, and their order
  -independent                             reset the state at each sentence
  -one-iter  -max-iter 100  -min-improvement 1.003
  -alpha 0.1                               scales all learning rates; 0.1 gives the usual ones
  -binary  -rand-seed 1  -threads 1        the last is ignored, as in rnnlm
  -compress BITS -kmean 0 -write-compressed FILE   write a copy with quantised direct connections

Testing:
  -nbest                                   each line is an id and a hypothesis; -test - reads standard input
  -lm-prob FILE  -lambda 0.75              mix with another model's probabilities
  -dynamic RATE                            learn from each sentence after scoring it
  -debug 1                                 0 leaves out the totals, and 2 adds a line for each word

Any other flag is an error. docs/from-rnnlm.md lists what differs from rnnlm."""

import logging

from rnnlm_jax.compat.flags import read_flags


def run(arguments: list[str]) -> None:
    flags = read_flags(arguments)
    logging.getLogger("rnnlm_jax").setLevel(logging.WARNING)
    from rnnlm_jax.compat.run import run as run_flags  # JAX takes seconds to import.

    run_flags(flags)
