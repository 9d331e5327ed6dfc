"""Runs a few-shot method over sets, shots and seeds, and prints the table beside the paper's.

    python main.py --config=configs/table.py --config.data.root=COOP_DATA --config.method=finetune \\
        --config.pretrained=HOMDINO_RUN --config.search.enabled --config.data.synthetic=generated/{set}

Any setting of the method, such as --config.clip, may be given too. In its value, {set} stands for the set's folder
name. Finished runs are not repeated.
docs/protocols.md has the commands for the zero-shot, base-to-new and domain tables.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import label_column_setting, settings
from imaginefsl_jax.setting import NOT_NEGATIVE, Range, Setting


def get_config() -> ConfigDict:
    return settings(
        "table",
        method=Setting("instant", "The name or path of any few-shot config."),
        options=Setting("", "The method's settings as KEY=VALUE words, as another way to give them.", collects=True),
        data={
            "root": Setting("", "A folder of benchmark sets in CoOp's layout, or a single set.", place=1),
            "label_column": label_column_setting(),
            "sets": Setting((), "The folders under data.root to use. Unset, all that are recognised."),
        },
        shots=Setting((1, 4, 16), "The numbers of pictures of each class.", NOT_NEGATIVE),
        seeds=Setting((1, 2, 3), "The seeds that each cell is averaged over.", Range(least=0, most=2**30)),
    )
