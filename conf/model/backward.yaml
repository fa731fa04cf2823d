# Reads each sentence from its end. model.name chooses the layer.
direction: backward
state: reset
