"""One file for each kind of model that becomes a pack."""
