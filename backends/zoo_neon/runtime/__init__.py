"""Machine code, the pool of workers and memory. It runs a `Schedule`, and needs no graph."""
