"""Imagines a training set: from class names to captions to generated pictures, filtered by CLIP.

    python main.py synthesize names.txt --config.dry_run=True
    python main.py synthesize names.txt --workdir=runs/imagined \\
        --config.llm.url=http://localhost:11434/v1 --config.llm.model=llama3.1:70b

With no llm.model, captions are composed from factor files. With no images.model, Stable Diffusion 3 Medium runs on
this machine. No endpoint is called unless its url is given. See docs/synthesize.md.
"""

import math

from ml_collections import ConfigDict

from imaginefsl_jax.config import clip_setting, settings
from imaginefsl_jax.setting import COUNT, NOT_NEGATIVE, POSITIVE, Range, Setting


def get_config() -> ConfigDict:
    def model(meaning: str, batch_size: int) -> dict[str, Setting]:
        return {
            "model": Setting("", meaning),
            "url": Setting("", "An OpenAI-compatible server. Without one, the model runs in this process."),
            "key_variable": Setting("", "The environment variable that holds the server's key."),
            "options": Setting("", "A JSON object with more fields for each request."),
            "batch_size": Setting(batch_size, "The requests that a model in this process takes at once.", COUNT),
        }

    def language_model(meaning: str, temperature: float, max_tokens: int) -> dict[str, Setting]:
        return model(meaning, batch_size=16) | {
            "temperature": Setting(temperature, "The temperature of its replies.", NOT_NEGATIVE),
            "max_tokens": Setting(max_tokens, "The longest reply, with a reasoning model's thoughts.", COUNT),
        }

    return settings(
        job="synthesize",
        classes=Setting("", "A text file with one name a line, a data set, or a benchmark's name.", place=1),
        dry_run=Setting(False, "Shows the prompts and counts the calls, without making any."),
        until=Setting("filter", "The last stage to run: factors, examples, captions, images or filter."),
        preset=Setting("", "A row of Table S-5. Unset, the data set's own, or else ImageNet's."),
        domain=Setting("", 'What kind of thing the classes are, such as "a bird".'),
        factors=Setting("", 'A JSON file of your own: {class: {"attributes": [...], "backgrounds": [...]}}.'),
        captions=Setting(75, "The captions of each class.", COUNT),
        views=Setting(4, "The pictures of each caption.", COUNT),
        counts={
            "attributes": Setting(20, "The attributes to ask for, for each class.", NOT_NEGATIVE),
            "backgrounds": Setting(20, "The backgrounds to ask for, for each class.", NOT_NEGATIVE),
            "descriptions": Setting(10, "The descriptions to ask for, for each class.", NOT_NEGATIVE),
            "examples": Setting(10, "The exemplary captions to ask for, for each pattern.", COUNT),
        },
        attempts=Setting(4, "The tries at getting a usable reply to one prompt.", COUNT),
        llm=language_model("The language model that writes factors and examples.", 1.0, 4096),
        caption_llm=language_model("The language model that writes captions. Unset, llm does.", 0.8, 128),
        images=model("The model that draws the pictures. Unset, Stable Diffusion 3 Medium.", batch_size=1)
        | {
            "size": Setting(0, "The side of the pictures that it draws; 0 is the model's own.", NOT_NEGATIVE),
            "steps": Setting(0, "Its denoising steps; 0 is the model's own if known, or its pipeline's.", NOT_NEGATIVE),
            "keep_size": Setting(512, "The shorter side that files shrink to; 0 keeps their size.", NOT_NEGATIVE),
        },
        network={
            "concurrency": Setting(8, "The requests that are sent at a time.", COUNT),
            "timeout": Setting(600.0, "The seconds to wait for one reply.", POSITIVE),
            "retries": Setting(5, "The times that a failed request is sent again.", NOT_NEGATIVE),
        },
        local={
            "device": Setting("auto", "PyTorch's device for the models in this process."),
            "dtype": Setting("auto", "Their number type: auto, float32, float16 or bfloat16."),
            "offload": Setting(False, "Keeps a pipeline's idle parts off the GPU."),
        },
        clip=clip_setting(),
        filter={
            "odds": Setting(
                4.0,
                "A picture is set aside if another class is this many times likelier.",
                Range(least=1, most=math.inf),
            ),
            "min_agreement": Setting(
                50.0, "A class is not filtered if CLIP agrees with a smaller percentage of its pictures.", NOT_NEGATIVE
            ),
            "duplicate_similarity": Setting(
                0.9, "The least cosine between near-duplicates; above 1 finds none.", NOT_NEGATIVE
            ),
        },
        shards=Setting(1, "The processes that share the classes.", COUNT),
        shard=Setting(0, "Which of them this is, counted from 0.", NOT_NEGATIVE),
    )
