"""Augmentation on the device.

`recipes`, `deit`, `masks` and `mixing` take batches. The other modules take one uint8 image, laid out
[channels, height, width] so that rows vectorise. It has 3 channels or, for grey sets at a third of the cost, 1.
Results are rounded as Pillow rounds them.
"""
