# @package _global_
# A short run, chosen among three trials on the Penn Treebank's validation text.
defaults:
  - override /task: ptb
  - override /model: mingru
model: {hidden: 256, tied: true, classes: 300, learn_classes: true}
train:
  streams: 64
  window: 32
  schedule: cosine
  max_epochs: 14
  warmup_steps: 100
  dropout: 0.25
  input_dropout: 0.35
  variational_dropout: true
  word_dropout: 0.05
  activation_penalty: 1.0
  temporal_penalty: 1.0
optimizer: {rate: 0.008, input_rate: 0.25, output_rate: 0.15, weight_decay: 0.06, table_decay: 0.004}
