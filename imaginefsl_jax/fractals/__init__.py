"""The fractal sets of OFDB: search for categories, draw them, store and read their parameters."""
