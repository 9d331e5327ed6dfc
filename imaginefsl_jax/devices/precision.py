"""Matrix products in 16 bits where the device has them. Everything else stays in float32."""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp

from imaginefsl_jax.errors import check_choice


@dataclasses.dataclass(frozen=True)
class Precision:
    """The operand type of matrix products, and the platform whose fastest form of them is used."""

    dtype: str = "float32"
    platform: str = "cpu"
    fused_attention: bool = False

    @property
    def result_dtype(self) -> str:
        # On a CPU, 16-bit results are slower than 32-bit ones; in float16, gradients would underflow.
        return "bfloat16" if self.dtype == "bfloat16" and self.platform != "cpu" else "float32"


def choose_precision(name: str = "auto", device: jax.Device | None = None) -> Precision:
    check_choice("precision", name, ("auto", "float32", "bfloat16", "float16"))
    device = device or jax.local_devices()[0]
    capability = str(getattr(device, "compute_capability", ""))
    nvidia = float(capability) if capability.replace(".", "").isdigit() else None
    if name == "auto":
        if device.platform == "cpu":
            name = "bfloat16" if _cpu_has_bfloat16() else "float32"
        else:
            name = "float16" if nvidia is not None and nvidia < 8 else "bfloat16"
    # cuDNN's attention needs an Ampere card or newer.
    return Precision(name, device.platform, name == "bfloat16" and nvidia is not None and nvidia >= 8)


def _cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and not {"avx512_bf16", "amx_bf16"}.isdisjoint(info.read_text().split())


def matmul(a: jax.Array, b: jax.Array, precision: Precision, *, transpose_b: bool = False) -> jax.Array:
    """`a @ b` or `a @ b.mT`, where `b` is one matrix or has the same leading axes as `a`."""
    # In float32 only a weight's gradient on a CPU gains from the rules below: XLA's own takes a slower kernel.
    if precision.dtype == "float32" and (precision.platform != "cpu" or b.ndim != 2):
        return jnp.matmul(a, b.mT if transpose_b else b, precision="highest")
    if b.ndim == 2 and a.ndim != 2:
        return matmul(a.reshape(-1, a.shape[-1]), b, precision, transpose_b=transpose_b).reshape(*a.shape[:-1], -1)
    return _tuned_matmul(a, b, precision, transpose_b, (a.dtype, b.dtype))


def _product(a: jax.Array, b: jax.Array, precision: Precision, transpose_b: bool = False) -> jax.Array:
    subscripts = "...mk,...nk->...mn" if transpose_b else "...mk,...kn->...mn"
    # XLA would fold a transpose before or after the product into it, and has no 16-bit CPU kernel for the result.
    apart = jax.lax.optimization_barrier if precision.platform == "cpu" else lambda x: x
    bits = "highest" if precision.dtype == "float32" else None
    return apart(jnp.einsum(subscripts, apart(a), b, precision=bits, preferred_element_type=precision.result_dtype))


def _product_over_rows(a: jax.Array, b: jax.Array, precision: Precision) -> jax.Array:
    """`a.mT @ b`."""
    if precision.platform != "cpu":
        return _product(a.mT, b, precision)
    # A CPU has to copy what is transposed: `a`, or else `b` and the result.
    # In float32 it is always `a`: XLA would sum the tokens' gradient over all later blocks again within its transpose.
    if precision.dtype != "float32" and a.size > b.size + a.size // a.shape[-2] * b.shape[-1]:
        return _product_over_rows(b, a, precision).mT
    # The reshapes give it a row-major layout. With any other, XLA widens the product to float32, at half the speed.
    return _product(jax.lax.optimization_barrier(a.mT.reshape(1, *a.mT.shape)).reshape(a.mT.shape), b, precision)


# Plain autodiff would multiply the float32 cotangent in float32, at half the speed or less.
@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3, 4))
def _tuned_matmul(a: jax.Array, b: jax.Array, precision: Precision, transpose_b: bool, dtypes: tuple) -> jax.Array:
    return _forward(a, b, precision, transpose_b, dtypes)[0]


def _forward(a: jax.Array, b: jax.Array, precision: Precision, transpose_b: bool, dtypes: tuple) -> tuple:
    a, b = a.astype(precision.dtype), b.astype(precision.dtype)
    return _product(a, b, precision, transpose_b), (a, b)


def _backward(precision: Precision, transpose_b: bool, dtypes: tuple, operands: tuple, cotangent: jax.Array) -> tuple:
    a, b = operands
    scale: jax.Array | float = 1.0
    if precision.dtype == "float16":
        # Loss scaling for this product alone, so it needs no state and never skips a step.
        scale = jnp.maximum(jnp.abs(cotangent).max(), 1e-30)
    cotangent = (cotangent / scale).astype(precision.dtype)
    of_a = _product(cotangent, b, precision, not transpose_b)
    of_b = _product_over_rows(cotangent, a, precision) if transpose_b else _product_over_rows(a, cotangent, precision)
    return tuple((gradient * scale).astype(dtype) for gradient, dtype in zip((of_a, of_b), dtypes, strict=True))


_tuned_matmul.defvjp(_forward, _backward)
