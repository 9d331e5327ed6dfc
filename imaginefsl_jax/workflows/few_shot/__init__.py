"""Fitting a few-shot classifier, once or for a whole table."""
