"""Searching for the fastest launch of a kernel."""
