"""Long runs, for `python -m tests.soak`."""
