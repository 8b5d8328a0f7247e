"""The cases: rich in shapes, which cost a backend nothing, and frugal in fusions, which each need compiling."""
