# @package _global_
# Tuned on the Penn Treebank's validation text.
defaults:
  - override /task: ptb
model: {hidden: 300, tied: true, classes: 300, learn_classes: true}
train: {streams: 64, schedule: cosine, max_epochs: 20, warmup_steps: 100, dropout: 0.3, input_dropout: 0.3}
optimizer: {rate: 0.005, input_rate: 0.25, output_rate: 0.15, weight_decay: 0.015, table_decay: 0.004}
