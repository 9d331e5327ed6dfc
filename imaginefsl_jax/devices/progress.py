"""Progress bars with a rate and the time left."""

import sys

from tqdm.auto import tqdm

from imaginefsl_jax import hosts


def progress_bar(description: str, total: int, unit: str, initial: int = 0) -> tqdm:
    """Shown on the leading host, for work that takes more than a moment; seldom redrawn in a log file."""
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        initial=initial,
        disable=not hosts.is_leader(),
        delay=1,
        mininterval=0.2 if live else 10,
        maxinterval=60,
    )
