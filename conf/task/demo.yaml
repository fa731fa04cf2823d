# @package _global_
# Synthetic hotel-desk requests, generated on the spot; the English side.
data:
  corpus: demo
model:
  hidden: 48
  classes: 12
train:
  max_epochs: 8
