"""OFDB's four jobs."""
