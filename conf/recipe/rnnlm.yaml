# @package _global_
# Mikolov's recipe: plain SGD, halving the rate once validation stalls and stopping when it stalls again.
model:
  learn_classes: false
optimizer:
  name: sgd
  # On the mean loss of 128 tokens, so 12.8 is rnnlm's 0.1 a word. Weights that every word shares need less.
  rate: 2.0
  input_rate: 40.0
  output_rate: 12.8
train:
  schedule: rnnlm
  streams: 8
  dropout: 0.0
