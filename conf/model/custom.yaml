# Sets nothing. It takes the place of a recipe's model when model= names a file of your own.
