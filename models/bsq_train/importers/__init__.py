"""Published checkpoints, as models that can be exported."""
