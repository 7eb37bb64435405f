"""Encoders and decoder blocks that several methods use, under their published tensor names."""
