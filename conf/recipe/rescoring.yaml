# @package _global_
# For reranking lists. Tuned by the perplexity per word of held-out text, with half a million words of Swahili.
defaults:
  - override /model: lstm
data: {subwords: 8000}
model: {hidden: 256, tied: true, learn_classes: true, maxent_size: 20000000, state: reset}
train:
  streams: 64
  window: 24
  schedule: cosine
  max_epochs: 14
  warmup_steps: 100
  dropout: 0.3
  input_dropout: 0.4
  variational_dropout: true
  word_dropout: 0.05
  weight_dropout: 0.3
  activation_penalty: 1.5
  temporal_penalty: 1.0
optimizer: {rate: 0.008, input_rate: 0.25, output_rate: 0.15, weight_decay: 0.06, table_decay: 0.004}
