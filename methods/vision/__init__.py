"""Image, label and point-cloud files, cameras, colour maps and the built-in scenes."""
