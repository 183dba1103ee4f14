"""Devices: each compiles tasks into kernels and runs them."""
