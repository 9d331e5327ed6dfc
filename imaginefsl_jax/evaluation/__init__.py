"""Inference over image sets, and the scores computed from it."""
