# rnnlm-bench.
defaults:
  - bench_keys
  - model: null
  - _self_
