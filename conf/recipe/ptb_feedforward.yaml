# @package _global_
# Tuned on the Penn Treebank's validation text.
defaults:
  - override /task: ptb
  - override /model: feedforward
model: {order: 6, embedding: 96, hidden: 256, learn_classes: true}
train: {dropout: 0.3, input_dropout: 0.3}
optimizer: {rate: 0.002, output_rate: 0.06, weight_decay: 0.005}
