import torch

from imaginefsl_jax.convert.imaginefsl_torch import Block, Stack
from imaginefsl_jax.convert.token_merging import MergingStack


def stacks(prefix):
    torch.manual_seed(0)
    blocks = Stack(Block(16, 2, 8, 32) for _ in range(6)).requires_grad_(False)
    return blocks, MergingStack(blocks, prefix)


def test_merging_equal_tokens_changes_nothing():
    exact, merging = stacks(prefix=1)
    repeats = torch.tensor([1, 1, 2, 5, 9, 15])
    tokens = torch.randn(3, len(repeats), 16).repeat_interleave(repeats, dim=1)
    for ours, theirs in zip(merging(tokens), exact(tokens), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_half_of_the_patches_go_and_the_prefix_stays():
    _, merging = stacks(prefix=3)
    tokens = torch.randn(1, 103, 16)
    tokens[:, 3:6] = tokens[:, :3] + 0.01 * tokens[:, 6:9]
    _, groups, sizes = merging(tokens)[-1][0].unique(dim=0, return_inverse=True, return_counts=True)
    assert len(sizes) == 3 + 51 and sizes[groups[:3]].tolist() == [1, 1, 1]
