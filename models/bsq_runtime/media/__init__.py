"""Ordinary image files: reading them as a viewer would, and writing them."""
