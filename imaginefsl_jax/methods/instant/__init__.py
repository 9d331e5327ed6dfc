"""Our own method: a classifier in closed form on frozen towers. docs/instant.md derives it."""
