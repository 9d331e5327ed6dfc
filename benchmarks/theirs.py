"""PyTorch's side of each benchmark: the authors' recipes, open_clip and timm, at the precision that ours uses."""

import copy
import itertools
import json
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import torch_inputs, torch_models
from benchmarks.workload import CLASSES, Side, Workload

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Wrap = Callable[[Any], Any]  # `torch.compile`, or nothing


def _wait(result: Any) -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def _dtype(work: Workload) -> torch.dtype:
    return getattr(torch, work.precision)


def _autocast(work: Workload) -> Any:
    return torch.autocast(DEVICE.type, _dtype(work), enabled=work.precision != "float32")


def _on_device(batches: Iterator) -> Iterator[list[Tensor]]:
    return ([part.to(DEVICE, non_blocking=True) for part in batch] for batch in batches)


def _burst(work: Workload) -> int:
    """On a CPU the workers refill their store with the cores that are being timed, so it hides nothing."""
    return torch_inputs.WORKERS if work.accelerator else 1


def _adamw(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-5, fused=True)


def homdino(work: Workload, wrap: Wrap, from_files: bool = True) -> Side:
    """As released: the tower runs for the teacher, again for the student, and backwards, on every crop."""
    size = work.batch("homdino")
    tower, student = torch_models.Tower(_dtype(work)).to(DEVICE), torch_models.Distilled().to(DEVICE)
    teacher, optimizer = copy.deepcopy(student).requires_grad_(False).eval(), _adamw(student)
    centres = torch.zeros(2, 4096, device=DEVICE)
    masks = torch_inputs.block_masks(2 * size).to(DEVICE)
    patches = masks.flatten().nonzero()[:, 0]
    patch_weights = (1 / masks.sum(1, keepdim=True).clamp(min=1)).expand_as(masks)[masks]
    stream = _on_device(
        torch_inputs.batches(torch_inputs.Pairs(work.labelled), size, torch_inputs.WORKERS if from_files else 0)
    )
    stream = stream if from_files else itertools.repeat(next(stream))

    @wrap
    def forward(images: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        with torch.no_grad():
            taught = teacher(tower(images), patches)
            targets = [F.softmax((logits - centre) / 0.04, -1) for logits, centre in zip(taught, centres.unbind())]  # noqa: B905
        hom, mim = student(tower(images, masks, student.mask_token), patches)
        hom_loss = -(targets[0].roll(size, 0) * F.log_softmax(hom / 0.1, -1)).sum(-1).mean()
        mim_loss = -((targets[1] * F.log_softmax(mim / 0.1, -1)).sum(-1) * patch_weights).sum() / len(images)
        return 2 / 3 * hom_loss + mim_loss, taught

    def call() -> None:
        with _autocast(work):
            loss, taught = forward(torch.cat(next(stream)))
        optimizer.zero_grad()
        loss.backward()
        for group in ([student.mask_token], *(child.parameters() for child in student.children())):
            torch.nn.utils.clip_grad_norm_(group, 3.0)
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_(list(teacher.parameters()), list(student.parameters()), 0.004)
            centres.lerp_(torch.stack([logits.mean(0) for logits in taught]), 0.1)

    return Side(call, 2 * size, _wait, burst=_burst(work) if from_files else 1)


def homdino_step(work: Workload, wrap: Wrap) -> Side:
    return homdino(work, wrap, from_files=False)


def input_host(work: Workload, wrap: Wrap) -> Side:
    torch.set_num_threads(1)
    stream = torch_inputs.batches(torch_inputs.Pairs(work.labelled), 16, workers=0)
    return Side(lambda: next(stream), 32, clock=time.process_time)


def _supervised(work: Workload, model: Any, loss_of: Callable[..., Tensor], stream: Iterator, size: int) -> Side:
    optimizer = _adamw(model)

    def call() -> None:
        with _autocast(work):
            loss = loss_of(*next(stream))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return Side(call, size, _wait, burst=_burst(work))


def finetune(work: Workload, wrap: Wrap, with_lora: bool = False) -> Side:
    tower, size = torch_models.Tower(_dtype(work)), work.batch("few_shot")
    for block in tower.blocks if with_lora else ():
        block.qkv.add_lora(3)
        block.out.add_lora(1)
    model = torch_models.FewShot(tower, CLASSES).to(DEVICE)
    stream = _on_device(torch_inputs.batches(torch_inputs.Pictures(work.labelled, torch_inputs.FEW_SHOT), size))
    return _supervised(work, model, wrap(model), stream, size)


def lora(work: Workload, wrap: Wrap) -> Side:
    return finetune(work, wrap, with_lora=True)


def ofdb(work: Workload, wrap: Wrap) -> Side:
    import timm
    from PIL import Image

    from imaginefsl_jax.fractals import drawing, search

    size, folder = work.batch("ofdb"), work.folder / "fractals"
    if not folder.exists():
        folder.mkdir()
        for number, views in enumerate(drawing.pictures(search.find_categories(32, 2, 0))):
            Image.fromarray(views[0]).save(folder / f"{number}.png")
    recipe = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_mode": "pixel", "re_prob": 0.25}
    transform = timm.data.create_transform(224, is_training=True, vflip=0.5, mean=(0.5,) * 3, std=(0.5,) * 3, **recipe)
    model = timm.create_model("vit_tiny_patch16_224", num_classes=256, drop_path_rate=0.1).to(DEVICE)
    network, mix = wrap(model), timm.data.Mixup(0.8, 1.0, label_smoothing=0.1, num_classes=256)
    stream = itertools.starmap(mix, _on_device(torch_inputs.batches(torch_inputs.Pictures(folder, transform), size)))
    return _supervised(work, model, lambda images, targets: F.cross_entropy(network(images), targets), stream, size)


def _open_clip(work: Workload) -> Any:
    """Wholly in 16 bits, which is quicker than autocast and less exact than ours."""
    import open_clip

    model = open_clip.CLIP(**json.loads((work.clip / "open_clip_config.json").read_text())["model_cfg"])
    return model.to(DEVICE, _dtype(work)).eval().requires_grad_(False)


def predict(work: Workload, wrap: Wrap) -> Side:
    encode, size = wrap(_open_clip(work).encode_image), work.batch("predict")
    stream = _on_device(torch_inputs.batches(torch_inputs.Pictures(work.base_set, torch_inputs.TEST), size))
    return Side(lambda: encode(next(stream)[0].to(_dtype(work))).argmax(-1), size, _wait, burst=_burst(work))


def prompts(work: Workload, wrap: Wrap) -> Side:
    encode, ids = wrap(_open_clip(work).encode_text), torch.from_numpy(work.prompt_ids()).long().to(DEVICE)
    # Every prompt costs the same here, so on a CPU a part of them gives the rate.
    groups = ids.split(500) if work.accelerator else ids[:100].split(20)
    return Side(lambda: [encode(group) for group in groups], sum(map(len, groups)), _wait)


def peak_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else None
