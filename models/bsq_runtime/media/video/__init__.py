"""Reading and writing clips. Only a client does either: an engine gets frames."""
