# @package _global_
# Some hundred words on each side need no more.
attention:
  hidden: 96
