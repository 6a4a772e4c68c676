"""Model packs: what one is, and how one is found."""
