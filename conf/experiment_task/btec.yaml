# @package _global_
# What task=btec sets besides, in rnnlm-experiment. Khalilov et al. (2008) scored without case and punctuation.
translator: tuple
metrics:
  lowercase: true
  ignore_punctuation: true
