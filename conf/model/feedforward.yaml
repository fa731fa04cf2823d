# The previous words through one shared projection, and a tanh layer.
name: feedforward
order: 4
embedding: 32
hidden: 64
