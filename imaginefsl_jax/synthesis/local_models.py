"""Text from a transformers model and images from a diffusers pipeline, in batches, in this process."""

import functools
import gc
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from ml_collections import ConfigDict
from PIL import Image

from imaginefsl_jax.errors import UserError, check_choice, require
from imaginefsl_jax.synthesis.backends import Request, parse_options
from imaginefsl_jax.synthesis.replies import Reply
from imaginefsl_jax.synthesis.samplers import is_named_for_few_steps, known_sampling

Result = TypeVar("Result")
DEFAULT_PIPELINE = "stabilityai/stable-diffusion-3-medium-diffusers"
_TOP_P = 0.9
_STEPS, _FEW_STEPS = "num_inference_steps", 10


class LocalModel(Generic[Result]):
    """Every request has its own random stream, so its result does not depend on the rest of its batch."""

    def __init__(self, settings: ConfigDict, key: str, local: ConfigDict):
        check_choice("local.dtype", local.dtype, ("auto", "float32", "float16", "bfloat16"))
        self._settings, self._key, self._local = settings, key, local
        self._options = parse_options(settings.options, key)

    def generate(self, requests: Sequence[Request], save: Callable[[int, Result], None]) -> dict[int, str]:
        size = self._settings.batch_size
        for start in range(0, len(requests), size):
            torch = require("torch", "synthesis")
            try:
                results = self._batch(torch, self._model, requests[start : start + size])
            except torch.OutOfMemoryError:
                raise UserError(
                    f"The GPU ran out of memory. Lower --config.{self._key}.batch_size or, for images, set "
                    "--config.local.offload=True, and run the command again."
                ) from None
            for position, result in enumerate(results, start):
                save(position, result)
        return {}

    def close(self) -> None:
        if vars(self).pop("_model", None) is not None:
            gc.collect()
            require("torch", "synthesis").cuda.empty_cache()

    def _load(self, device: str, dtype: Any) -> Any:
        raise NotImplementedError

    def _batch(self, torch: Any, model: Any, requests: Sequence[Request]) -> list[Result]:
        raise NotImplementedError

    @functools.cached_property
    def _model(self) -> Any:
        torch = require("torch", "synthesis")
        device, dtype = self._local.device, self._local.dtype
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if dtype == "auto":
            bfloat16 = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
            dtype = "float32" if device == "cpu" else "bfloat16" if bfloat16 else "float16"
        try:
            return self._load(device, getattr(torch, dtype))
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot load the model for --config.{self._key}.model: {error}\nGive a Hugging Face id or a local "
                "folder. For a gated model, such as Stable Diffusion 3 or Llama, accept its licence and run "
                f"`hf auth login`. For a model behind an API, set --config.{self._key}.url too."
            ) from None


class LocalLanguageModel(LocalModel[Reply]):
    def _load(self, device: str, dtype: Any) -> Any:
        transformers = require("transformers", "synthesis")
        name = self._settings.model
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left", trust_remote_code=False)
        if not tokenizer.chat_template:
            raise UserError(f"{name} has no chat template. Set --config.{self._key}.model to an instruct model.")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, trust_remote_code=False)
        return tokenizer, model.to(device).eval()

    def _batch(self, torch: Any, model: Any, requests: Sequence[Request]) -> list[Reply]:
        tokenizer, network = model
        inputs = tokenizer.apply_chat_template(
            [[{"role": "user", "content": request.prompt}] for request in requests],
            add_generation_prompt=True,
            padding=True,
            return_dict=True,
            return_tensors="pt",
        ).to(network.device)
        options = dict(self._options)
        nucleus = require("transformers", "synthesis").TopPLogitsWarper(options.pop("top_p", _TOP_P))
        streams = [torch.Generator(network.device).manual_seed(request.seed) for request in requests]
        temperature = self._settings.temperature

        def add_noise(tokens: Any, scores: Any) -> Any:
            # generate() samples a whole batch from one stream. Greedy decoding over Gumbel noise samples the same
            # distribution, and lets each row bring its own.
            noise = torch.stack([torch.empty_like(scores[0]).exponential_(generator=stream) for stream in streams])
            return nucleus(tokens, scores / temperature) - noise.clamp_min(1e-20).log()

        output = network.generate(
            **inputs,
            **{"max_new_tokens": self._settings.max_tokens, **options, "do_sample": False},
            logits_processor=[add_noise] if temperature > 0 else [],
            pad_token_id=tokenizer.pad_token_id,
        )[:, inputs["input_ids"].shape[1] :]
        stops = torch.tensor(network.generation_config.eos_token_id or tokenizer.eos_token_id, device=output.device)
        finished = torch.isin(output, stops).any(dim=1).tolist()
        texts = tokenizer.batch_decode(output, skip_special_tokens=True)
        return [Reply(text, not done) for text, done in zip(texts, finished, strict=True)]


class LocalPipeline(LocalModel[Image.Image]):
    def _load(self, device: str, dtype: Any) -> Any:
        name = self._settings.model or DEFAULT_PIPELINE
        pipeline = require("diffusers", "synthesis").DiffusionPipeline.from_pretrained(name, dtype=dtype)
        accepted = inspect.signature(pipeline.__call__).parameters
        if unknown := [argument for argument in ("prompt", "generator", *self._arguments) if argument not in accepted]:
            raise UserError(
                f"{type(pipeline).__name__} takes no {', '.join(unknown)}. Choose a text-to-image pipeline, "
                f"and check --config.{self._key}.options."
            )
        usual = accepted[_STEPS].default if _STEPS in accepted else None
        if is_named_for_few_steps(name) and _STEPS not in self._arguments and (usual or 0) > _FEW_STEPS:
            raise UserError(
                f"By its name, {name} is made for a few steps, but its pipeline would take {usual}. Set "
                f"--config.{self._key}.steps, and guidance_scale in --config.{self._key}.options."
            )
        pipeline.set_progress_bar_config(disable=True)
        if self._local.offload and device != "cpu":
            pipeline.enable_model_cpu_offload(device=device)
            return pipeline
        return pipeline.to(device)

    def _batch(self, torch: Any, model: Any, requests: Sequence[Request]) -> list[Image.Image]:
        # Noise is drawn on the CPU, where a seed gives the same numbers whichever device runs the model.
        streams = [torch.Generator("cpu").manual_seed(request.seed) for request in requests]
        # Pipelines want as many negative prompts as prompts, and in the same form.
        arguments = {
            name: [value] * len(requests) if name.startswith("negative_prompt") and isinstance(value, str) else value
            for name, value in self._arguments.items()
        }
        try:
            return model(prompt=[request.prompt for request in requests], generator=streams, **arguments).images
        except ValueError as error:
            raise UserError(f"{error}\nCheck --config.{self._key}.size and --config.{self._key}.options.") from None

    @functools.cached_property
    def _arguments(self) -> dict[str, Any]:
        """What the user chose, over what the model's makers advise. The pipeline's defaults cover the rest."""
        size, steps = self._settings.size, self._settings.steps
        chosen = {"height": size, "width": size, _STEPS: steps}
        return (
            known_sampling(self._settings.model)
            | {name: value for name, value in chosen.items() if value}
            | self._options
        )
