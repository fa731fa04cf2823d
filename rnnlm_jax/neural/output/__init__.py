"""The word layer, P(word | class, hidden state), in its forms for each kind of device."""
