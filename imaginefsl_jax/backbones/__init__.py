"""Pretrained towers. Only `families/` knows which kind of model a checkpoint holds."""
