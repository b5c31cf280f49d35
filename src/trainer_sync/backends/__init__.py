"""One package for each format, with its reading and its writing."""
