# rnnlm-ngram. Of a task, it takes the text alone.
defaults:
  - ngram_keys
  - task: demo
  - _self_
