"""ImagineFSL's networks in PyTorch, written to the paper, with fused attention."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LoraLinear(nn.Linear):
    def add_lora(self, parts: int, rank: int = 16) -> None:
        self.down = nn.Linear(self.in_features, parts * rank, bias=False)
        self.up = nn.ParameterList(torch.zeros(self.out_features // parts, rank) for _ in range(parts))

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        if hasattr(self, "down"):
            y = y + F.linear(self.down(F.dropout(x, 0.1, self.training)), 2 * torch.block_diag(*self.up))
        return y


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, quick: bool, drop_path: float = 0.0) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = LoraLinear(width, 3 * 64 * heads), LoraLinear(64 * heads, width)
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.heads, self.quick, self.drop_path = heads, quick, drop_path

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.drop(self.out(F.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2)))
        h = self.up(self.norm2(x))
        return x + self.drop(self.down(h * torch.sigmoid(1.702 * h) if self.quick else F.gelu(h)))

    def drop(self, x: Tensor) -> Tensor:
        return x * F.dropout(x.new_ones(len(x), 1, 1), self.drop_path) if self.training and self.drop_path else x


class Tower(nn.Module):
    """A frozen ViT-B/16 whose matrices are stored in `dtype`, so that autocast does not convert them at every call."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.embedding = nn.Conv2d(3, 768, 16, 16, bias=False)
        self.cls, self.positions = nn.Parameter(torch.randn(768) / 50), nn.Parameter(torch.randn(197, 768) / 50)
        self.before, self.after = nn.LayerNorm(768), nn.LayerNorm(768)
        self.blocks = nn.Sequential(*(Block(768, 12, 3072, quick=True) for _ in range(12)))
        self.projection = nn.Linear(768, 512, bias=False)
        self.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):
                module.to(dtype)

    def forward(self, images: Tensor, masks: Tensor | None = None, mask_token: Tensor | None = None) -> Tensor:
        x = self.embedding(images).flatten(2).transpose(1, 2)
        if masks is not None:
            x = torch.where(masks[..., None], mask_token, x)
        x = torch.cat([self.cls.expand(len(x), 1, -1), x], 1) + self.positions
        return self.projection(self.after(self.blocks(self.before(x)))).float()


def adapter(drop_path: float) -> nn.Module:
    return nn.Sequential(*(Block(512, 6, 1024, quick=False, drop_path=drop_path) for _ in range(4)))


def moments(tokens: Tensor) -> Tensor:
    mean = tokens[:, 1:].mean(1)
    centred = tokens[:, 1:] - mean[:, None]
    second, third = centred.square().mean(1), centred.pow(3).mean(1)
    return torch.cat([tokens[:, 0], mean, (second + 1e-5).sqrt(), third.sign() * (third.abs() + 1e-5) ** (1 / 3)], 1)


class Head(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(inputs, 1024), nn.GELU(), nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 256)
        )
        self.prototypes = nn.Parameter(torch.randn(4096, 256))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(F.normalize(self.mlp(x), dim=-1), F.normalize(self.prototypes, dim=-1)).float()


class Distilled(nn.Module):
    """The student, or the teacher."""

    def __init__(self) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(torch.zeros(768))
        self.adapter, self.hom_head, self.mim_head = adapter(0.1), Head(2048), Head(512)

    def forward(self, tokens: Tensor, masked_patches: Tensor) -> tuple[Tensor, Tensor]:
        tokens = self.adapter(tokens)
        return self.hom_head(moments(tokens)), self.mim_head(tokens[:, 1:].flatten(0, 1)[masked_patches])


class FewShot(nn.Module):
    def __init__(self, tower: Tower, classes: int) -> None:
        super().__init__()
        self.tower, self.adapter = tower, adapter(0.0)
        self.v, self.vl = nn.Linear(2048, classes), nn.Linear(512, classes)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        tokens = self.tower(images)
        v, vl = self.v(moments(self.adapter(tokens))), 100 * self.vl(F.normalize(tokens[:, 0], dim=-1))
        return F.cross_entropy(v, labels) + F.cross_entropy(vl, labels)
