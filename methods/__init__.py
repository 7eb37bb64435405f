"""One package for each paper, and the `vision` and `tools` packages that they share."""
