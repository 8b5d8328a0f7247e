"""All that becomes machine code. Only a miss in the kernel cache imports these, and numba with them."""
