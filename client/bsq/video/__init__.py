"""The calls on whole clips. They read and write files here, and send an engine only groups of frames."""
