"""When the weights enter their moving average, and with what share.

The weights after step t count in proportion to t ** (1 / averaging - 1): the polynomial-decay averaging of
Shamir and Zhang (2013). Its span grows with the run, so one setting serves texts of any size.
"""

from rnnlm_jax.training.schedule import Progress

# Updating the average passes over both vocabulary tables, so it is not done at every step.
_UPDATES_IN_SPAN = 8
_LEAST_STEPS_APART = 16


def steps_until_averaging(progress: Progress, averaging: float) -> int:
    apart = max(int(averaging * progress.averaged_step / _UPDATES_IN_SPAN), _LEAST_STEPS_APART)
    return progress.averaged_step + apart - progress.steps


def share_of_latest(progress: Progress, averaging: float) -> float:
    """The present weights stand for all steps since the average was last updated."""
    return 1 - (progress.averaged_step / progress.steps) ** (1 / averaging)
