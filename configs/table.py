"""Runs a few-shot method over sets, shots and seeds, and prints the table beside the paper's.

    python main.py table COOP_DATA --config.clip=timm/vit_base_patch16_clip_224.openai
    python main.py table COOP_DATA --config.method=finetune --config.pretrained=runs/pre \\
        --config.search.enabled --config.data.synthetic=generated/{set}

Every setting that the method's own --help lists may be given too, as clip and pretrained are here. In its value, {set}
stands for the set's folder name. Finished runs are not repeated.
docs/protocols.md has the commands for the zero-shot, base-to-new and domain tables.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import label_column_setting, settings
from imaginefsl_jax.setting import NOT_NEGATIVE, Range, Setting


def get_config() -> ConfigDict:
    return settings(
        "table",
        method=Setting("instant", "The job that fills the cells: instant, finetune, a baseline or a config's path."),
        options=Setting("", "The method's settings as KEY=VALUE words, as another way to give them.", collects=True),
        data={
            "root": Setting(
                "", "A folder with a folder for each benchmark set, as CoOp lays them out, or one set.", place=1
            ),
            "label_column": label_column_setting(),
            "sets": Setting((), "The folders under data.root to use. Unset, all that are recognised."),
        },
        shots=Setting((1, 4, 16), "The numbers of pictures of each class, one for each column.", NOT_NEGATIVE),
        seeds=Setting((1, 2, 3), "The seeds that each cell is averaged over.", Range(least=0, most=2**30)),
        seed=Setting(0, "Has no effect on a table, whose runs take theirs from seeds.", Range(least=0, most=2**30)),
    )
