"""The one training loop, and the workdir it writes."""
