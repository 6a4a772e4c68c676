"""Tokens to bytes and back, exactly."""
