"""The steps and guidance that an image model was made for.

A diffusers checkpoint does not store them, and its pipeline class has one set of defaults for a whole family.
"""

import json
import os
import re
from typing import Any

from imaginefsl_jax.disk.resources import asset

_FEW_STEPS = re.compile(r"turbo|schnell|lightning|hyper-?sd|lcm|flash|dmd", re.IGNORECASE)


def known_sampling(model: str) -> dict[str, Any]:
    """The pipeline arguments that its makers give for a Hugging Face id, or for a folder that is named after one."""
    known = json.loads(asset("synthesis/samplers.json").read_text(encoding="utf-8"))
    name = re.sub(r"[_ ]", "-", model.casefold())
    return known.get(max((key for key in known if key in name), key=len, default=""), {})


def is_named_for_few_steps(model: str) -> bool:
    return bool(_FEW_STEPS.search(os.path.basename(os.path.normpath(model))))
