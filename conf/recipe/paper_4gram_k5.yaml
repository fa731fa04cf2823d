# @package _global_
# The feed-forward paper's 4-gram network, with words seen fewer than 5 times as <unk>.
defaults:
  - override /model: feedforward
data: {min_count: 5}
model: {order: 4, classes: 1}
