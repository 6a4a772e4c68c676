"""The network that predicts tokens, in floats and in exact integers."""
