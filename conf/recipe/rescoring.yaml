# @package _global_
# For reranking lists. Tuned by the perplexity per word of held-out text, with half a million words of Swahili.
defaults:
  - override /model: lstm
data: {subwords: 8000}
model: {hidden: 256, learn_classes: true, maxent_size: 20000000, state: reset}
train: {streams: 64, window: 24, dropout: 0.5, input_dropout: 0.5, max_epochs: 14}
optimizer: {weight_decay: 0.004}
