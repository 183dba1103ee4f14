"""Geometry, tensors, graphs and errors: the values that every other layer reads."""
