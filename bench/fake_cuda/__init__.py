"""Passes at full size on fake CUDA tensors, which have shapes and strides but no data.

They need no GPU. `check` finds what would fail or be slow on one, and `estimate` what a pass would
take on an H100.
"""
