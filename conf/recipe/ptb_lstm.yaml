# @package _global_
# Tuned on the Penn Treebank's validation text.
# Over this many epochs, averaging at a high learning rate overfits less than the cosine schedule does.
defaults:
  - override /task: ptb
  - override /model: lstm
model: {hidden: 384, embedding: 256, tied: true, classes: 300, learn_classes: true}
train:
  streams: 64
  window: 32
  max_epochs: 54
  min_improvement: 0.0
  warmup_steps: 100
  averaging: 0.18
  dropout: 0.3
  input_dropout: 0.4
  variational_dropout: true
  word_dropout: 0.1
  weight_dropout: 0.2
optimizer: {rate: 0.008, input_rate: 0.1, output_rate: 0.1, weight_decay: 0.07, table_decay: 0.005}
