"""Timing, tracing and comparing."""
