"""Files of our own: atomic writes, saved models, bundled data and the user's cache."""
