"""The cheap operators, in NumPy: for constants, for integers, and for whatever zoo's own operators cannot do."""
