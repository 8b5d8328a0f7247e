"""Layers: functions from tensors to tensors, each lowered to `ops`."""
