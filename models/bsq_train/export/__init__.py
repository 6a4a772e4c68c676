"""A trained model to a pack's graphs and tables."""
