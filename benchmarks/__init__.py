"""Our jobs timed beside their PyTorch counterparts. See docs/speed.md."""
