"""The programs that the jobs hand to an accelerator, examined on a CPU. These functions run in a child process."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax._src.cudnn import fused_attention_stablehlo as cudnn
from jax.experimental.compilation_cache import compilation_cache
from jax.interpreters import mlir

from benchmarks.capture import built_training
from imaginefsl_jax import weights
from imaginefsl_jax.devices import sharding
from imaginefsl_jax.devices.precision import Precision
from imaginefsl_jax.layers.attention import Attention
from imaginefsl_jax.layers.linear import with_precision
from imaginefsl_jax.training.step import start

TARGETS = {
    "TPU": ("tpu", Precision("bfloat16", "tpu")),
    "A100": ("cuda", Precision("bfloat16", "gpu", fused_attention=True)),
    "T4": ("cuda", Precision("float16", "gpu")),
}
BATCH, CHUNK = 32, 2
_COLLECTIVE = re.compile(r" = (.*?) (all-reduce|all-gather|all-to-all|collective-\w+|reduce-scatter)(?:-start)?\(")


def _traced(method, batch, precision):
    """`prepare` and `update` with their arguments."""
    step, state, frozen = start(with_precision(method, precision), BATCH, CHUNK)
    arguments = state, frozen, sharding.shard_rows(batch), np.uint32(0), np.int32(0)
    prepared = jax.tree.map(lambda x: x.update(sharding=sharding.by_rows()), step.prepare.eval_shape(*arguments))
    return (step.prepare, arguments), (step.update, (state, frozen, prepared, np.int32(0)))


def examine(job, settings):
    """What each target's programs hold, and what an A100's would send between devices once compiled."""
    _stand_in_for_cudnn()
    (method,), batches, _ = built_training(job, settings | {"batch_size": BATCH})
    batch = next(batches(0, slice(0, BATCH)))
    found = {"parameters": weights.count(method, nnx.Param)}
    for target, (platform, precision) in TARGETS.items():
        functions = _traced(method, batch, precision)
        if precision.fused_attention:
            # JAX can lower cuDNN's attention, but does not export it.
            texts = [f.trace(*a).lower(lowering_platforms=(platform,)).as_text() for f, a in functions]
            found["sent"] = [_sent(f.lower(*a).compile().as_text()) for f, a in functions]
        else:
            texts = [jax.export.export(f, platforms=[platform])(*a).mlir_module() for f, a in functions]
        found[target] = {
            "products": sorted(set(re.findall(r"dot_general.*: \(tensor<[\dx]*(\w+)>", "".join(texts)))),
            "calls": sorted(set(re.findall(r'custom_call @"?([\w$]+)', "".join(texts)))),
        }
    return found


def _sent(program):
    return [
        (kind, shape, math.prod(map(int, re.findall(r"\d+", shape))))
        for shapes, kind in _COLLECTIVE.findall(program)
        for shape in re.findall(r"\[([\d,]*)\]", shapes)
    ]


def fused_attention_errors(cases):
    """For each (rows, tokens, causal), the fused path's relative error in the output or the gradient."""
    _stand_in_for_cudnn()
    errors = []
    for rows, tokens, causal in cases:
        place = sharding.replicate if rows % jax.device_count() else sharding.shard_rows
        x = place(np.random.default_rng(0).normal(size=(rows, tokens, 16)).astype(np.float32))
        plain = Attention(16, 2, causal=causal, rngs=nnx.Rngs(0))

        def both_ways(layer, x=x):
            return jax.jit(lambda x: (layer(x), jax.grad(lambda x: jnp.sin(layer(x)).sum().astype(float))(x)))(x)

        pairs = zip(both_ways(with_precision(plain, TARGETS["A100"][1])), both_ways(plain), strict=True)
        errors.append(max(float(abs(np.float32(a) - np.float32(b)).max() / abs(np.float32(b)).max()) for a, b in pairs))
    return errors


def fused_attention_cache_hits(folder):
    """How often the second of two compilations of the same gradient is found in the persistent cache."""
    _stand_in_for_cudnn()
    layer = with_precision(Attention(16, 2, rngs=nnx.Rngs(0)), TARGETS["A100"][1])
    x = sharding.shard_rows(np.ones((8, 3, 16), np.float32))
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Both stay alive, so that the second cannot take over the first one's addresses.
    first, second = (jax.jit(jax.grad(lambda x: layer(x).astype(float).sum())).lower(x) for _ in range(2))
    first.compile()
    events = []
    jax.monitoring.register_event_listener(lambda event, **details: events.append(event))
    second.compile()
    return events.count("/jax/compilation_cache/cache_hits")


def _stand_in_for_cudnn():
    """Replaces only cuDNN's two kernels. JAX's checks, derivative and partitioning around them are the real ones."""

    def attend(query, key, value, query_lengths, key_lengths, scale, mask_type):
        padded = cudnn.has_padding(mask_type)
        assert not padded or len(query) == len(query_lengths) == len(key_lengths), "The lengths are not this device's."
        lengths = {"query_seq_lengths": query_lengths, "key_value_seq_lengths": key_lengths} if padded else {}
        causal = mask_type in (cudnn.MaskType.CAUSAL, cudnn.MaskType.PADDING_CAUSAL)
        return jax.nn.dot_product_attention(query, key, value, scale=scale, is_causal=causal, **lengths)

    def forward(query, key, value, bias, *rest, scale, mask_type, is_training, **unused):
        statistics = jnp.zeros((len(query), query.shape[2], query.shape[1]))
        return [attend(query, key, value, *rest[:2], scale, mask_type), statistics][: 1 + is_training]

    def backward(query, key, value, bias, *rest, scale, mask_type, **unused):
        assert all(len(array) == len(query) for array in rest[-3:]), "The saved values are not this device's."
        return jax.vjp(lambda *qkv: attend(*qkv, *rest[:2], scale, mask_type), query, key, value)[1](rest[-1])

    cudnn.check_cudnn_version = lambda: 91000
    mlir.register_lowering(cudnn._dot_product_attention_fwd_p, mlir.lower_fun(forward), platform="cpu")
    mlir.register_lowering(cudnn._dot_product_attention_bwd_p, mlir.lower_fun(backward), platform="cpu")
