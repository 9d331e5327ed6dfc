"""The towers' linear layers on 8-bit integers, for the ONNX graph.

Rounding them plainly ruins SigLIP, because a few tokens and a few channels are far larger than the rest. So each token
gets a scale of its own, which also keeps a picture's result apart from the others in its batch, and half of each
channel's size moves into the weights (SmoothQuant; Xiao et al., 2023).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from imaginefsl_jax.convert.imaginefsl_torch import Block

# Without VNNI, an x86 processor adds two products of a byte and a weight in 16 bits, and larger weights would overflow.
_LARGEST_WEIGHT = 64
# The byte that stands for zero. What comes out of a GELU is hardly ever far below it.
_ZERO, _ZERO_AFTER_GELU = 128, 32


@torch.no_grad()
def to_eight_bits(model: nn.Module, run: Callable[[], object]) -> None:
    """Replaces the layers of the model's blocks. `run` passes typical pictures through the model."""
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    seen = {layer: _Inputs(layer) for block in blocks for layer in block.modules() if isinstance(layer, nn.Linear)}
    run()
    for block in blocks:
        attn, mlp, values = block.attn, block.mlp, slice(-block.attn.proj.in_features, None)
        # Attention takes weighted means of the values, so it passes on any shift and scale of theirs.
        attn.proj = IntegerLinear(seen[attn.proj], made_by=(attn.qkv.weight[values].T, attn.qkv.bias[values]))
        attn.qkv = IntegerLinear(seen[attn.qkv], made_by=(block.norm1.weight, block.norm1.bias))
        mlp.fc1 = IntegerLinear(seen[mlp.fc1], made_by=(block.norm2.weight, block.norm2.bias))
        mlp.fc2 = IntegerLinear(seen[mlp.fc2], zero=_ZERO if mlp.activation == "swiglu" else _ZERO_AFTER_GELU)


class _Inputs:
    """Watches what a layer is given."""

    def __init__(self, layer: nn.Linear) -> None:
        self.layer, self._count, self._sums = layer, 0, torch.zeros(2, layer.in_features, dtype=torch.float64)
        layer.register_forward_pre_hook(self._add)

    def mean_and_deviation(self) -> tuple[Tensor, Tensor]:
        mean, square = self._sums / self._count
        return mean.float(), (square - mean.square()).clamp(min=1e-12).sqrt().float()

    def _add(self, layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        tokens = inputs[0].flatten(0, -2)
        self._count += len(tokens)
        self._sums += torch.stack([tokens.sum(0), tokens.square().sum(0)])


class IntegerLinear(nn.Module):
    """Runs only in an exported graph. The weight and bias that its input is `made_by` take over its scaling."""

    def __init__(self, inputs: _Inputs, made_by: tuple[Tensor, Tensor] | None = None, zero: int = _ZERO) -> None:
        super().__init__()
        weight, (mean, deviation) = inputs.layer.weight, inputs.mean_and_deviation()
        sizes = ((deviation + 0.1 * deviation.median()) / weight.norm(dim=0).clamp(min=1e-8)).sqrt()
        steps = (weight * sizes).abs().amax(1).clamp(min=1e-12) / _LARGEST_WEIGHT
        integers = (weight * sizes / steps[:, None]).round()
        # The mean input goes through the exact weights.
        bias = inputs.layer.bias + weight @ mean
        if made_by:
            made_by[0].div_(sizes)
            made_by[1].sub_(mean).div_(sizes)
        else:
            bias -= steps * (integers @ (mean / sizes))
        self.zero, self.factors = zero, None if made_by else nn.Buffer(1 / sizes)
        self.integers, self.steps, self.bias = map(nn.Buffer, (integers.T.to(torch.int8).contiguous(), steps, bias))

    def forward(self, x: Tensor) -> Tensor:
        x = x if self.factors is None else x * self.factors
        scale = torch.maximum(x.amax(-1, True) / (255 - self.zero), x.amin(-1, True) / -self.zero).clamp(min=1e-12)
        operator, zero = torch.onnx.ops.symbolic, torch.tensor(self.zero, dtype=torch.uint8)
        x = x * (1 / scale)
        rounded = operator("QuantizeLinear", (x, torch.tensor(1.0), zero), dtype=torch.uint8, shape=x.shape)
        shape = (*x.shape[:-1], len(self.bias))
        sums = operator("MatMulInteger", (rounded, self.integers, zero), dtype=torch.int32, shape=shape)
        return sums.float() * self.steps * scale + self.bias
