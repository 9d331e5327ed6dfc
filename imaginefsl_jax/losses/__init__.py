"""Losses, in float32."""
