# Long short-term memory. model.layers stacks it.
name: lstm
