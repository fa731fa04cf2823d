# @package _global_
# Three epochs whose rates fall to 0, so that a network takes under an hour on two cores. So few passes
# over so large a text need no dropout.
model:
  learn_classes: true
  class_cost: 0.0
train:
  streams: 512
  dropout: 0.0
  schedule: cosine
  max_epochs: 3
  warmup_steps: 67
optimizer:
  input_rate: 0.825
  output_rate: 0.094
# A channel model would take longer than either of these, and add the least.
attention:
  models: [forward, backward]
  max_epochs: 1
