"""HoM-DINO pretraining of the adapter on frozen CLIP, with the paper's settings.

    python main.py --config=configs/homdino.py --config.data.root=BASE_SET

BASE_SET has folders view1, view2, ... with pictures of the same captions; any other folder gives two crops of one
picture. Without data.root, fractals stand in. docs/pretraining.md explains the settings and the logged values.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import DEFAULT_CLIP, adapter_settings, automatic, loop_settings, settings


def get_config() -> ConfigDict:
    return settings(
        "homdino",
        data={"root": "", "fractal_categories": 1000},
        clip=DEFAULT_CLIP,
        adapter=adapter_settings(),
        heads={"hidden": 1024, "bottleneck": 256, "prototypes": 4096},
        steps=automatic(int),  # from epochs
        epochs=100,
        batch_size=automatic(int),  # 200 pairs, or the nearest number that the devices share
        learning_rate=automatic(float),  # 1e-4 x batch_size / 1024
        final_learning_rate=5e-6,
        teacher_momentum=0.996,
        drop_path=0.1,
        mim_weight=1.0,
        **loop_settings(checkpoint_every=500),
    )
