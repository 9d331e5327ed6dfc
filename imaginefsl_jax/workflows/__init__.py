"""Jobs: each turns a config into files, through `run(config, workdir)`."""
