"""A region's shapes to tables, strips and a schedule. It runs again for each size and batch, so it must be quick."""
