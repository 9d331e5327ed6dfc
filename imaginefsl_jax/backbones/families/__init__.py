"""A loader for each family of pretrained models: from its config files to a `Blueprint`."""
