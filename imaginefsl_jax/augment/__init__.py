"""Augmentation on the device.

`recipes`, `masks` and `mixing` take batches. The other modules take one uint8 image laid out [channels, height, width],
so that rows vectorise, with 3 channels or, for grey sets at a third of the cost, 1. They round as Pillow does.
"""
