"""Reversible name tables for other libraries' files."""
