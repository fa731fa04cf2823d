"""A stand-in for the program rnnlm: its flags, and the lines that it prints."""
