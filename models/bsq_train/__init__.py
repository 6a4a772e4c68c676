"""Training, export and evaluation of bsq packs. The only package that imports torch."""
