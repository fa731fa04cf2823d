# @package _global_
# A batch that fills a GPU, for tens of millions of words. The rates were tuned on Europarl's validation text.
train: {streams: 1024, warmup_steps: 100}
optimizer: {input_rate: 1.5, output_rate: 0.075}
