"""One picture's way to tokens or a file, and back."""
