"""Pages that show what a run found, each in one file that needs no other."""
