# @package _global_
# The feed-forward paper's travel expressions, Italian-English; the English side. The text is not free: bring the files.
data:
  corpus: btec
model:
  name: feedforward
  embedding: 32
  hidden: 64
  classes: 1
