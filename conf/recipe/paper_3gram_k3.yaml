# @package _global_
# The feed-forward paper's 3-gram network, with words seen fewer than 3 times as <unk>.
defaults:
  - override /model: feedforward
data: {min_count: 3}
model: {order: 3, classes: 1}
