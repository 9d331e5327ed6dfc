"""A tower's blocks on fewer tokens, for the ONNX graph.

Tokens with like keys are merged and attended to by their number (Bolya et al., 2023). Here the ones that go are also
those that get little attention, which keeps the picture's embedding far closer to the exact one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from imaginefsl_jax.convert.imaginefsl_torch import Stack

# At these shares of a tower's depth, these shares of its tokens go. Three quarters of the arithmetic remain.
_MERGES = {4 / 12: 0.16, 6 / 12: 0.22, 8 / 12: 0.22}
_FAR = 100.0


class MergingStack(nn.Module):
    """Its outputs have every token still, each with the value of its group. The first `prefix` are never merged."""

    def __init__(self, blocks: Stack, prefix: int) -> None:
        super().__init__()
        self.blocks, self.prefix = blocks, prefix
        self.merges = {max(1, round(depth * len(blocks))): share for depth, share in _MERGES.items()}

    def forward(self, x: Tensor) -> list[Tensor]:
        sizes, groups, outputs = torch.ones_like(x[..., :1]), None, []
        for number, block in enumerate(self.blocks, 1):
            query, key, value = block.attn.split(block.norm1(x))
            scores = query @ key.mT * query.shape[-1] ** -0.5
            attention = (scores if groups is None else scores + sizes.log().mT[:, None]).softmax(-1)
            x = x + block.attn.join(attention @ value)
            if share := self.merges.get(number):
                members = self._members(key.transpose(1, 2).flatten(2), sizes, attention.mean((1, 2)), share)
                groups = members if groups is None else groups @ members
                x, sizes = members.mT @ (x * sizes), members.mT @ sizes
                x = x / sizes
            x = x + block.mlp(block.norm2(x))
            outputs.append(x if groups is None else groups @ x)
        return outputs

    def _members(self, keys: Tensor, sizes: Tensor, attention: Tensor, share: float) -> Tensor:
        """[batch, tokens, groups]: a one for each token's group."""
        count = keys.shape[1]
        is_prefix = torch.arange(count) < self.prefix
        keys = functional.normalize(keys - keys.mean(1, keepdim=True), dim=-1)
        distances = (1 - keys @ keys.mT) * (sizes * sizes.mT / (sizes + sizes.mT)).sqrt() + _FAR * is_prefix
        # Looking back alone, one of two like tokens always stays.
        losses = (distances + _FAR * torch.ones(count, count).triu()).amin(-1) * attention.sqrt()
        remaining = count - round(share * (count - self.prefix))
        kept = losses.masked_fill(is_prefix, torch.inf).topk(remaining).indices.sort().values
        to_kept = (distances - 3 * _FAR * torch.eye(count)).gather(2, kept[:, None].expand(-1, count, -1))
        return (to_kept.argmin(-1, keepdim=True) == torch.arange(remaining)).to(keys.dtype)
