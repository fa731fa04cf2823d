"""What every language model offers, and perplexity. It imports no model."""
