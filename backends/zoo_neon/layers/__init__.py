"""Turns each fused group of nodes into packed weights, tables and kernel calls. Nothing here imports numba."""
