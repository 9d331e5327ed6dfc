"""ResNet with bottleneck blocks, as timm builds ResNet-50."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.layers.linear import Linear
from imaginefsl_jax.layers.noise import Keys, path_scales
from imaginefsl_jax.layers.patches import normalise_pixels
from imaginefsl_jax.models.architecture import PIXEL_MEAN, PIXEL_STD, Architecture
from imaginefsl_jax.weights import Buffer

_STEM_WIDTH, _EXPANSION = 64, 4
_MOMENTUM, _EPSILON = 0.1, 1e-5


class ConvNorm(nnx.Module):
    """A convolution and PyTorch's batch norm. Training takes its statistics over the whole batch, on all devices."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, *, scale: float = 1.0, rngs: nnx.Rngs
    ) -> None:
        init = nnx.initializers.variance_scaling(2, "fan_out", "normal")
        self.kernel = nnx.Param(init(rngs.params(), (size, size, inputs, outputs)))
        self.scale, self.bias = nnx.Param(jnp.full(outputs, scale, jnp.float32)), nnx.Param(jnp.zeros(outputs))
        self.mean, self.variance = Buffer(jnp.zeros(outputs)), Buffer(jnp.ones(outputs))
        self.stride = stride
        self.precision = Precision()

    def __call__(self, x: jax.Array, training: bool) -> jax.Array:
        dtype, margin = self.precision.result_dtype, self.kernel.shape[0] // 2
        x = jax.lax.conv_general_dilated(
            x.astype(dtype),
            self.kernel[...].astype(dtype),
            (self.stride, self.stride),
            ((margin, margin), (margin, margin)),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            precision="highest" if self.precision.dtype == "float32" else None,
        ).astype(jnp.float32)
        mean, variance = self.mean[...], self.variance[...]
        if training:
            count, old_mean, old_variance = x.size // x.shape[-1], mean, variance
            mean, variance = x.mean((0, 1, 2)), x.var((0, 1, 2))
            self.mean.set_value(old_mean + _MOMENTUM * (mean - old_mean))
            self.variance.set_value(old_variance + _MOMENTUM * (variance * count / max(count - 1, 1) - old_variance))
        return ((x - mean) * (jax.lax.rsqrt(variance + _EPSILON) * self.scale[...]) + self.bias[...]).astype(dtype)


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, width: int, stride: int, *, rngs: nnx.Rngs) -> None:
        outputs = _EXPANSION * width
        self.narrow = ConvNorm(inputs, width, 1, rngs=rngs)
        self.spatial = ConvNorm(width, width, 3, stride, rngs=rngs)
        self.widen = ConvNorm(width, outputs, 1, scale=0, rngs=rngs)
        self.shortcut = nnx.data(None if inputs == outputs else ConvNorm(inputs, outputs, 1, stride, rngs=rngs))

    def __call__(self, x: jax.Array, training: bool, path_scale: jax.Array | None) -> jax.Array:
        branch = nnx.relu(self.narrow(x, training))
        branch = self.widen(nnx.relu(self.spatial(branch, training)), training)
        if path_scale is not None:
            branch *= path_scale[:, None, None, None].astype(branch.dtype)
        return nnx.relu(branch + (x if self.shortcut is None else self.shortcut(x, training)))


class ResNet(nnx.Module):
    """Given `keys`, a call trains: it uses the batch's statistics and moves the running ones."""

    def __init__(self, architecture: Architecture, classes: int, drop_path: float, *, rngs: nnx.Rngs) -> None:
        self.architecture = architecture
        self.stem = ConvNorm(3, _STEM_WIDTH, 7, 2, rngs=rngs)
        self.stages: nnx.List = nnx.List()
        inputs = _STEM_WIDTH
        for stage, depth in enumerate(architecture.depths):
            width = architecture.width * 2**stage
            first = Bottleneck(inputs, width, 2 if stage else 1, rngs=rngs)
            inputs = _EXPANSION * width
            self.stages.append(nnx.List([first, *(Bottleneck(inputs, width, 1, rngs=rngs) for _ in range(depth - 1))]))
        self.head = Linear(inputs, classes, exact=True, rngs=rngs)
        self.drop_path = tuple(np.linspace(0, drop_path, sum(architecture.depths)).tolist())

    def __call__(self, pixels: jax.Array, keys: Keys = None) -> jax.Array:
        training, scales = keys is not None, path_scales(keys, self.drop_path)
        x = nnx.relu(self.stem(normalise_pixels(pixels, PIXEL_MEAN, PIXEL_STD), training))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for number, block in enumerate(block for stage in self.stages for block in stage):
            x = block(x, training, None if scales is None else scales[number, 0])
        return self.head(x.astype(jnp.float32).mean((1, 2)))

    def example_bytes(self) -> int:
        """Zero keeps a batch whole: chunks would each have their own statistics."""
        return 0
