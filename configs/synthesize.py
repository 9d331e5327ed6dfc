"""Imagines a training set: from class names to captions to generated images, filtered by CLIP.

    python main.py --config=configs/synthesize.py --config.classes=names.txt --config.dry_run=True
    python main.py --config=configs/synthesize.py --config.classes=names.txt --workdir=runs/imagined \
        --config.llm.url=http://localhost:11434/v1 --config.llm.model=llama3.1:70b

With no llm.model, captions are composed from factor files. With no images.model, Stable Diffusion 3 Medium runs on
this machine. No endpoint is called unless its url is given. See docs/synthesize.md.
"""

from ml_collections import ConfigDict

from imaginefsl_jax.config import DEFAULT_CLIP, settings


def get_config() -> ConfigDict:
    # A model runs in this process, or on the OpenAI-compatible server at `url`. `options` is a JSON object.
    model = {"model": "", "url": "", "key_variable": "", "options": ""}
    return settings(
        job="synthesize",
        classes="",  # a text file with one name a line, a data set, or a benchmark's name
        dry_run=False,
        until="filter",  # the last stage to run: factors, examples, captions, images or filter
        preset="",  # a row of Table S-5; by default the data set's own, or else ImageNet's
        domain="",  # what kind of thing the classes are, such as "a bird"
        factors="",  # your own JSON {class: {"attributes": [...], "backgrounds": [...]}}
        captions=75,  # for each class
        views=4,  # images for each caption
        counts={"attributes": 20, "backgrounds": 20, "descriptions": 10, "examples": 10},
        attempts=4,  # at getting a usable reply to one prompt
        llm={**model, "temperature": 1.0, "max_tokens": 4096, "batch_size": 16},
        caption_llm={**model, "temperature": 0.8, "max_tokens": 128, "batch_size": 16},  # by default, llm does it
        # A size or number of steps of 0 is the model's own. Files have a shorter side of at most keep_size.
        images={**model, "size": 0, "steps": 0, "keep_size": 512, "batch_size": 1},
        network={"concurrency": 8, "timeout": 600.0, "retries": 5},
        local={"device": "auto", "dtype": "auto", "offload": False},
        clip=DEFAULT_CLIP,
        filter={"odds": 4.0, "min_agreement": 50.0, "duplicate_similarity": 0.9},
        shards=1,
        shard=0,
    )
