# @package _global_
# The feed-forward paper's 4-gram network, with words seen fewer than 5 times as <unk>.
data: {min_count: 5}
model: {name: feedforward, order: 4, embedding: 32, hidden: 64, classes: 1}
