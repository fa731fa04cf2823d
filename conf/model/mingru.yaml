# A linear recurrence, trained by a parallel scan. One layer has no non-linearity between steps, so it is stacked.
name: mingru
layers: 2
