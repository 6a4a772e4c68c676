"""Running a pack's graphs, on the CPU or a GPU, a tile at a time."""
