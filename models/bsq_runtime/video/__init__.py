"""Clips: groups of frames to bytes, runs of frames to tokens, and back."""
