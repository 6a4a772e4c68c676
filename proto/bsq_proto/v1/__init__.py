"""Version 1 of the protocol. `bsq.proto` is its definition."""
