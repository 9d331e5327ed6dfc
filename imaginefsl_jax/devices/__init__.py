"""The devices of one process: their precision, how work is divided among them, and its progress."""
