# Predicts each word from both sides, for rescoring. model.name chooses the layer.
direction: both
state: reset
