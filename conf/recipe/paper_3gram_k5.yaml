# @package _global_
# The 3-gram network of Khalilov et al. (2008), with words seen fewer than 5 times as <unk>.
defaults:
  - override /model: feedforward
data: {min_count: 5}
model: {order: 3, classes: 1}
