"""The runs of scripts/soak.py."""
