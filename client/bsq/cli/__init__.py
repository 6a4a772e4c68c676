"""The `bsq` command. `main.py` parses, and each other module is one kind of subcommand."""
