"""The `export` job, with a module for each format."""
