"""How far 16 bits put HoM-DINO's gradient from float32's, here and in the authors' mixed precision.

    python -m benchmarks.gradient_error PICTURES [--pairs 8]

Both sides get CLIP's ViT-B/16, the same new adapter and heads, and the same crops and masks. The authors train under
FSDP, with every weight and activation in float16, the moments in float32, and a scaled loss.
"""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import optax
import torch
from flax import nnx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import torch_models
from benchmarks.capture import built_training
from imaginefsl_jax import weights
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.disk.name_table import PATCH_CONVOLUTION, TRANSPOSED, Rule, linear, nest, norm, to_theirs
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.layers.patches import normalise_pixels
from imaginefsl_jax.methods.homdino import HomDino
from imaginefsl_jax.training.method import Batch

_BLOCK = [
    *norm("mixer_norm", "norm1"),
    *norm("mlp_norm", "norm2"),
    *(rule for name in ("mixer.qkv", "mixer.out", "mlp.up", "mlp.down") for rule in linear(name, name.split(".")[1])),
]
_TOWER = [
    Rule("embedding.kernel", "embedding.weight", PATCH_CONVOLUTION),
    Rule("cls_token", "cls"),
    Rule("positions", "positions"),
    *norm("input_norm", "before"),
    *nest("stack.blocks.#.", "blocks.#.", _BLOCK),
    *norm("output_norm", "after"),
    Rule("projection.kernel", "projection.weight", TRANSPOSED),
]
_HEAD = [
    *linear("first", "mlp.0"),
    *linear("second", "mlp.2"),
    *linear("third", "mlp.4"),
    Rule("prototypes", "prototypes", TRANSPOSED),
]
_STUDENT = [
    Rule("mask_token", "mask_token"),
    *nest("adapter.stack.blocks.#.", "adapter.#.", _BLOCK),
    *(rule for head in ("hom_head.", "mim_head.") for rule in nest(head, head, _HEAD)),
]
_LOSS_SCALE = 256.0
# From one pair of crops to the student's gradients, under PyTorch's names.
Gradients = Callable[[Batch], weights.Arrays]


def ours(method: HomDino) -> Gradients:
    def loss(method: HomDino, pair: Batch) -> jax.Array:
        return method.loss(method.encode(pair), np.int32(0))[0]

    gradients = nnx.jit(nnx.grad(loss))
    return lambda pair: to_theirs(_STUDENT, jax.device_get(weights.arrays(gradients(method, pair)["student"])))


class _SummedInFloat32(TorchDispatchMode):
    """16-bit products as a card does them. A CPU without such instructions would take a hundred times as long."""

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operation.overloadpacket not in (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.convolution):
            return operation(*args, **kwargs or {})
        return operation(*(a.float() if torch.is_tensor(a) else a for a in args), **kwargs or {}).to(args[0].dtype)


def theirs(method: HomDino, dtype: torch.dtype, autocast: bool = False) -> Gradients:
    stored = torch.float32 if autocast else dtype
    tower, network = torch_models.Tower(torch.float32), torch_models.Distilled()
    for module, rules, source in ((tower, _TOWER, method.tower), (network, _STUDENT, method.student)):
        arrays = to_theirs(rules, jax.device_get(weights.arrays(source)))
        module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        module.to(stored).eval()

    def logits(tokens: torch.Tensor, masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = network.adapter(tokens.to(stored))
        return network.hom_head(torch_models.moments(tokens.float()).to(stored)), network.mim_head(tokens[:, 1:][masks])

    def gradients(pair: Batch) -> weights.Arrays:
        pixels = normalise_pixels(pair["image"][0], method.tower.config.mean, method.tower.config.std)
        images, masks = torch.tensor(np.array(pixels)).movedim(3, 1).to(stored), torch.tensor(pair["masks"][0])
        masked, recipe = masks.any(1), method.recipe
        network.zero_grad()
        with _SummedInFloat32(), sdpa_kernel(SDPBackend.MATH):
            with torch.autocast("cpu", dtype, enabled=autocast, cache_enabled=False):
                with torch.no_grad():
                    tokens = tower(images)
                    hom_targets, mim_targets = (
                        (x / recipe.teacher_temperature[0]).softmax(-1) for x in logits(tokens, masks)
                    )
                    tokens[masked] = tower(images[masked], masks[masked], network.mask_token)
                hom, mim = (x / recipe.student_temperature for x in logits(tokens, masks))
            cross_entropy = torch.nn.functional.cross_entropy
            loss = recipe.hom_weight * cross_entropy(hom, hom_targets.flip(0)) + cross_entropy(mim, mim_targets) / 2
            (_LOSS_SCALE * loss).backward()
        found = {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in network.named_parameters()}
        return {name: gradient.float().numpy() / _LOSS_SCALE for name, gradient in found.items()}

    return gradients


def method_and_pairs(pictures: str, count: int) -> tuple[Any, list[Batch]]:
    settings = {"data.root": pictures, "batch_size": count, "precision": "float32", "drop_path": 0.0}
    (method,), batches, _ = built_training("homdino_fixed_mask", settings)
    keys = jax.random.split(jax.random.key(0), count)
    batch = jax.device_get(
        nnx.jit(HomDino.augment)(method, next(batches(0, slice(0, count))) | {"keys": keys}, keys[0])
    )
    return method, [jax.tree.map(lambda x, n=n: x[n : n + 1], batch | {"keys": keys}) for n in range(count)]


def errors(found: list[weights.Arrays], exact: list[weights.Arrays]) -> str:
    def error(a: Any, b: Any) -> float:
        return float(optax.tree.norm(optax.tree.sub(a, b)) / optax.tree.norm(b))

    each = list(map(error, found, exact))
    whole = error(*(jax.tree.map(lambda *parts: sum(parts), *side) for side in (found, exact)))
    return f"{whole:.1%} for the batch; {np.median(each):.1%} for a pair, from {min(each):.1%} to {max(each):.1%}"


def sides(method: HomDino) -> Iterator[tuple[str, Gradients]]:
    yield "the authors' float16", theirs(method, torch.float16)
    yield "bfloat16 autocast", theirs(method, torch.bfloat16, autocast=True)
    for dtype in ("float16", "bfloat16"):
        yield f"our {dtype}", ours(with_precision(method, Precision(dtype, "gpu")))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures")
    parser.add_argument("--pairs", type=int, default=8)
    options = parser.parse_args()
    method, pairs = method_and_pairs(options.pictures, options.pairs)
    exact = list(map(ours(method), pairs))
    print("PyTorch's float32:", errors([theirs(method, torch.float32)(pairs[0])], exact[:1]), flush=True)
    for name, gradients in sides(method):
        print(f"{name}:", errors(list(map(gradients, pairs)), exact), flush=True)


if __name__ == "__main__":
    main()
