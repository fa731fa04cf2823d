# Gated recurrent units. model.layers stacks them.
name: gru
