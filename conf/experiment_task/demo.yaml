# @package _global_
# Small enough for a first try. With longer phrases every system would translate this grammar perfectly.
orders: [2, 3]
max_sentences: 150
size: 50
phrases:
  max_length: 3
train:
  max_epochs: 4
attention:
  models: [forward]
  hidden: 48
  max_epochs: 3
tune:
  restarts: 2
  max_rounds: 5
