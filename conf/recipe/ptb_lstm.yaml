# @package _global_
# Tuned on the Penn Treebank's validation text.
defaults:
  - override /task: ptb
  - override /model: lstm
model: {hidden: 256, learn_classes: true}
train: {streams: 64, window: 24, dropout: 0.45, input_dropout: 0.45, max_epochs: 16}
optimizer: {weight_decay: 0.002}
