# @package _global_
# Tuned on the Penn Treebank's validation text, alone and mixed with the 5-gram.
defaults:
  - override /task: ptb
model: {hidden: 300, learn_classes: true}
train: {dropout: 0.3, input_dropout: 0.3}
optimizer: {weight_decay: 0.003}
