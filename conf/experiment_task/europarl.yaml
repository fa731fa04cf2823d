# @package _global_
# Two epochs whose rates fall to 0, so that a network takes about an hour on two cores.
train:
  streams: 1024
  schedule: cosine
  max_epochs: 2
