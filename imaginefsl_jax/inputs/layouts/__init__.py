"""The ways in which a data root can hold pictures and their labels, and how each is recognised."""
