"""All that becomes machine code. The kernel cache is keyed on this folder, and only a miss imports numba."""
