"""16 and 8 bits: converting a graph, calibration, scales, and what is stored."""
