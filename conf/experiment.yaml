# rnnlm-experiment. The keys and their defaults are dataclasses; see docs/configuration.md.
# Later entries win: a model's own sizes over a task's, and a recipe over both.
defaults:
  - experiment_keys
  - task: demo
  - optional experiment_task: ${task}
  - model: null
  - recipe: null
  - _self_
