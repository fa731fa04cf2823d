# An encoder and a decoder with attention, for pairs of sentences. A task's sizes are a language model's.
name: attention
hidden: 200
classes: null
state: reset
