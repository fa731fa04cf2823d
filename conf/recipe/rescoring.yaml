# @package _global_
defaults:
  - override /model: lstm
data: {subwords: 4000}
