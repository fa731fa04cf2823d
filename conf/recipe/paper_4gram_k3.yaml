# @package _global_
# The 4-gram network of Khalilov et al. (2008), with words seen fewer than 3 times as <unk>.
defaults:
  - override /model: feedforward
data: {min_count: 3}
model: {order: 4, classes: 1}
