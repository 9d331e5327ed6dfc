"""Runs a few-shot method over sets, shots and seeds, and prints the table beside the paper's.

    python main.py --config=configs/table.py --config.data.root=COOP_DATA --config.method=finetune \\
        --config.options="pretrained=HOMDINO_RUN search.enabled=True data.synthetic=generated/{set}"

data.root holds the benchmark sets in CoOp's layout, or is a single set. Finished runs are not repeated.
docs/protocols.md has the commands for the zero-shot, base-to-new and domain tables.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import settings


def get_config() -> ConfigDict:
    return settings(
        "table",
        method="instant",  # the name or path of any few-shot config
        options="",  # its settings, as KEY=VALUE words; {set} stands for the set's folder name
        data={"root": "", "sets": ()},
        shots=(1, 4, 16),
        seeds=(1, 2, 3),
    )
