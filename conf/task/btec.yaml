# @package _global_
# The English side of the Italian-English travel expressions of Khalilov et al. (2008). The text is not free.
data:
  corpus: btec
model:
  name: feedforward
  embedding: 32
  hidden: 64
  classes: 1
