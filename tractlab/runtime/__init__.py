"""Placement, transfers, memory and the plans that run."""
