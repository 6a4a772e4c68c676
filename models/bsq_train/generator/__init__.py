"""A masked model that makes and repairs pictures from their tokens."""
