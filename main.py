"""Runs a job from a checkout: `python main.py --config=configs/quickstart.py`."""

import sys

from imaginefsl_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
