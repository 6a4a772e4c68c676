"""The files that bsq stores. See docs/format.md."""
