"""Every export, loaded strictly in PyTorch and compared with our logits on a JPEG that is not square."""

import dataclasses
import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import tiny
import torch
from etils import epath
from flax import nnx
from golden import error
from imaginefsl_jax.evaluation.embeddings import embed_texts
from PIL import Image

from imaginefsl_jax import FewShotClassifier, weights
from imaginefsl_jax.backbones.backbone import load_clip
from imaginefsl_jax.convert import imaginefsl_torch
from imaginefsl_jax.disk.torch_files import read_torch
from imaginefsl_jax.inputs.crops import center_crop
from imaginefsl_jax.inputs.pictures import read_picture
from imaginefsl_jax.layers.norm import unit
from imaginefsl_jax.methods.registry import classifier_type, restore
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.architecture import Architecture
from imaginefsl_jax.models.model_store import StoredModel, load_model, save_model
from imaginefsl_jax.training.checkpoints import Checkpoints
from imaginefsl_jax.workflows.model_files import open_model

# Not in the order in which torchvision sorts folders.
CLASSES = ["red", "grün", "Blue", "=yellow"]
KINDS = ["instant", "finetune", "finetune_lora"]
WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "imaginefsl_jax", "torchvision", "scipy"]))
sys.path.append(sys.argv[1])
from imaginefsl_torch import Classifier
model = Classifier.load()
print(json.dumps([model.predict(sys.argv[2]), model.predict_proba([sys.argv[2]]).tolist()]))
"""


def disturbed(stored):
    """With no tensor left at its first value, so that each one shows in the logits."""
    rng = np.random.default_rng(0)
    arrays = {name: np.float32(a + rng.normal(0, 0.05, np.shape(a))) for name, a in stored.arrays.items()}
    return dataclasses.replace(stored, arrays=arrays)


@pytest.fixture(scope="module")
def models(run_job, tiny_clip, tmp_path_factory):
    """A folder with a model of each kind."""
    folder, clip = tmp_path_factory.mktemp("models"), load_clip(tiny_clip, "float32")
    photos = tiny.write_classes(folder / "photos", 4, classes=("red", "green", "blue", "7"))
    run_job("instant", folder / "instant", clip=tiny_clip, data__root=photos)
    adapter = {"adapter": dataclasses.asdict(AdapterConfig.for_width(16, 1))}
    lora = {"lora": {"rank": 16, "alpha": 32.0, "dropout": 0.1}}
    for kind, settings in (("finetune", adapter), ("finetune_lora", adapter | lora)):
        model = classifier_type(kind)(clip, len(CLASSES), nnx.Rngs(0), **settings)
        model = weights.replace(model, {"fusion": np.float32(0.4), "confidence": np.float32(3)})
        save_model(folder / kind, disturbed(model.store(clip.identity(), CLASSES, CLASSES)))
    network = networks.new_network(Architecture("vit", 16, (1,), patch=8, heads=1, image_size=16), len(CLASSES))
    save_model(folder / "ofdb", disturbed(networks.store(network, CLASSES)))
    return folder


@pytest.fixture(scope="module")
def jpeg(tmp_path_factory):
    path = tmp_path_factory.mktemp("jpeg") / "wide.jpg"
    coarse = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    Image.fromarray(coarse).resize((157, 100), Image.Resampling.BICUBIC).save(path)
    return path


def ours(path, jpeg, function=lambda model, pixels: model(pixels)):
    predictor = restore(open_model(str(path), precision="float32"), precision="float32")
    pixels = center_crop(read_picture(jpeg), predictor.loading["size"], predictor.loading.get("resize"))
    return np.asarray(nnx.jit(function)(predictor.model, pixels[None]))


@pytest.mark.parametrize("kind", KINDS)
def test_torch_gives_our_logits(kind, models, jpeg, run_job, tmp_path):
    run_job("export", tmp_path, model=models / kind)
    model = runpy.run_path(str(tmp_path / "imaginefsl_torch.py"))["Classifier"].load()
    logits, expected = model(model.preprocess(jpeg)[None]), ours(models / kind, jpeg)
    assert error(logits.detach().numpy(), expected) < 1e-4
    label = load_model(models / kind).spec["classes"][expected.argmax()]
    assert model.predict([jpeg, Image.open(jpeg), np.asarray(Image.open(jpeg))], batch_size=2) == [label] * 3
    assert model.predict([]) == []


def test_torch_runs_where_jax_cannot_be_imported(models, jpeg, run_job, tmp_path):
    run_job("export", tmp_path, model=models / "instant")
    command = [sys.executable, "-I", "-c", WITHOUT_JAX, tmp_path, jpeg]
    labels, probabilities = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    model = FewShotClassifier.load(models / "instant", precision="float32")
    assert labels == model.predict(jpeg) and error(probabilities, model.predict_proba(jpeg)) < 1e-4


def test_torch_prepares_pictures_as_we_do(tmp_path):
    rng = np.random.default_rng(0)
    colour = Image.fromarray(rng.integers(0, 256, (45, 70, 4), np.uint8))
    deep = rng.integers(0, 65536, (51, 40), np.uint16)
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x0112] = orientation
        for suffix in ("jpg", "tiff"):
            colour.convert("RGB").save(tmp_path / f"turned{orientation}.{suffix}", exif=exif)
    colour.save(tmp_path / "alpha.png")
    colour.convert("LA").save(tmp_path / "grey_alpha.png")
    colour.convert("RGB").quantize(8).save(tmp_path / "palette.gif", transparency=3)
    colour.convert("CMYK").save(tmp_path / "cmyk.jpg")
    colour.convert("1").save(tmp_path / "one_bit.png")
    colour.resize((700, 3)).save(tmp_path / "strip.png")
    Image.fromarray(deep).save(tmp_path / "deep.png", transparency=int(deep[25, 20]))
    Image.fromarray(deep // 512).save(tmp_path / "dark.png")
    Image.fromarray(np.float32(deep / 65535)).save(tmp_path / "float.tiff")
    Image.fromarray(np.int32(deep) * 9).save(tmp_path / "wide_range.tiff")
    for path in tmp_path.iterdir():
        expected = center_crop(read_picture(path), 32)
        for given in (path, path.read_bytes(), Image.open(path)):
            theirs = imaginefsl_torch.centre_square(imaginefsl_torch.read_picture(given), 32)
            np.testing.assert_array_equal(theirs, expected, path.name)
    with pytest.raises(ValueError, match="uint8"):
        imaginefsl_torch.read_picture(np.zeros((8, 8, 3)))


@pytest.mark.parametrize("kind", KINDS[1:])
def test_official_files_give_our_logits_in_torchvisions_order(kind, models, jpeg, run_job, tiny_clip, tmp_path):
    """The files go into modules with the authors' names, and are combined as the paper says."""
    files = run_job("export", tmp_path / "official", model=models / kind, format="official")["files"]
    adapter, v, vl, *tower = (torch.load(tmp_path / "official" / name, weights_only=True) for name in files[:-1])
    info = json.loads((tmp_path / "official" / files[-1]).read_text(encoding="utf-8"))
    run_job("export", tmp_path / "torch", model=models / kind)
    reference = imaginefsl_torch.Classifier.load(tmp_path / "torch").requires_grad_(False)
    blocks = torch.nn.Sequential(imaginefsl_torch.Block(16, 3, 4, 32)).requires_grad_(False)
    blocks.load_state_dict(weights.under("adapter.blocks.", adapter))
    if tower:
        assert tower[0].pop("mask_token").shape == (1, 32)
        merged = {name.replace("transformer.res", "").replace("c_fc", "fc1"): t for name, t in tower[0].items()}
        merged = {name.replace("c_proj", "fc2").replace(".ln_", ".norm"): t for name, t in merged.items()}
        reference.tower.load_state_dict({name: t for name, t in merged.items() if "lora_" not in name})
    tokens, _ = reference.tower(reference.preprocess(jpeg)[None])
    unit, linear = torch.nn.functional.normalize, torch.nn.functional.linear
    v = linear(torch.cat(imaginefsl_torch.moments(blocks(tokens)), -1), **weights.under("linear.", v))
    vl = linear(unit(tokens[:, 0]), **weights.under("linear." if tower else "text_classifier.", vl))
    weight = info["fusion_weight"]
    fused = weight * v + 100 * vl if tower else weight * unit(v) + (1 - weight) * unit(vl)
    assert info["classes"] == sorted(CLASSES) != CLASSES
    expected = ours(models / kind, jpeg)[:, [CLASSES.index(label) for label in info["classes"]]]
    assert error(info["confidence"] * fused.numpy(), expected) < 1e-4
    assert error(ours(tmp_path / "official" / files[1], jpeg), expected) < 1e-4


def test_timm_gives_our_logits(models, jpeg, run_job, tmp_path):
    import timm

    run_job("export", tmp_path, model=models / "ofdb", format="timm")
    saved = torch.load(tmp_path / "network.pth", weights_only=True)
    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 1}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=len(saved["imaginefsl"]["classes"]), **sizes).eval()
    model.load_state_dict(saved["model"])
    transform = timm.data.create_transform(16, interpolation="bicubic", mean=[0.5] * 3, std=[0.5] * 3, crop_pct=0.875)
    assert error(model(transform(Image.open(jpeg))[None]).detach().numpy(), ours(models / "ofdb", jpeg)) < 1e-4

    run_job("export", tmp_path / "again", model=tmp_path / "network.pth", format="official")
    np.testing.assert_equal(read_torch(tmp_path / "again" / "network.pth"), read_torch(tmp_path / "network.pth"))
    assert FewShotClassifier.load(tmp_path / "network.pth").classes == CLASSES


def test_transformers_gives_the_logits_of_the_lora_tower(models, jpeg, run_job, tiny_clip, tmp_path):
    from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

    run_job("export", tmp_path, model=models / "finetune_lora", format="transformers")
    model, report = CLIPModel.from_pretrained(tmp_path / "clip", output_loading_info=True)
    assert not any(report.values())
    prompts = ["a photo of a red.", "blue"]
    inputs = CLIPTokenizer.from_pretrained(tmp_path / "clip")(prompts, padding=True, return_tensors="pt")
    inputs |= CLIPImageProcessorPil.from_pretrained(tmp_path / "clip")(Image.open(jpeg), return_tensors="pt")
    embedding = ours(models / "finetune_lora", jpeg, lambda model, pixels: unit(model.tower(pixels)[:, 0]))
    expected = 100 * embedding @ embed_texts(load_clip(tiny_clip, "float32"), prompts).T
    assert error(model(**inputs).logits_per_image.detach().numpy(), expected) < 1e-4


def test_a_checkpoint_or_an_unfinished_run_is_exported(models, run_job, tmp_path):
    stored = load_model(models / "finetune")
    checkpoints = Checkpoints(epath.Path(tmp_path / "run"))
    for step in (1, 2):
        arrays = stored.arrays | {"confidence": np.float32(step)}
        checkpoints.save(step, {"step": np.int32(step)}, dataclasses.replace(stored, arrays=arrays))
    checkpoints.close()
    for step, source in ((1, tmp_path / "run" / "checkpoints" / "1"), (2, tmp_path / "run")):
        run_job("export", tmp_path / f"out{step}", model=source)
        assert imaginefsl_torch.Classifier.load(tmp_path / f"out{step}").head.confidence == step


def test_only_an_exports_own_missing_files_are_written(models, run_job, refusal, tmp_path):
    (tmp_path / "classifier.json").write_text("mine")
    for _ in range(2):
        assert "already holds classifier.json" in refusal("export", tmp_path, model=models / "instant")
    assert [path.name for path in tmp_path.iterdir()] == ["classifier.json"]
    assert "other settings" in refusal("export", models / "instant", model=models / "instant")

    results = run_job("export", tmp_path / "out", model=models / "instant")
    (tmp_path / "out" / "classifier.safetensors").unlink()
    (tmp_path / "out" / "imaginefsl_torch.py").write_text("edited")
    assert run_job("export", tmp_path / "out", model=models / "instant") == results
    assert (tmp_path / "out" / "classifier.safetensors").exists()
    assert (tmp_path / "out" / "imaginefsl_torch.py").read_text() == "edited"
    assert "the contents of model" in refusal("export", tmp_path / "out", model=models / "finetune")


def test_what_a_format_cannot_hold_is_refused(models, refusal, tmp_path):
    assert "Did you mean torch" in refusal("export", model=models / "instant", format="pytorch")
    assert "Use --config.format=torch" in refusal("export", model=models / "instant", format="official")
    assert "Use --config.format=timm" in refusal("export", model=models / "ofdb")
    stored = load_model(models / "finetune")
    save_model(tmp_path / "baseline", StoredModel("coop", stored.spec, stored.arrays))
    assert "JAX only" in refusal("export", model=tmp_path / "baseline")
    stored.spec["settings"]["adapter"]["pooling"] = "hom_no_roots"
    save_model(tmp_path / "ablation", stored)
    for name in ("torch", "official"):
        assert "hom_no_roots" in refusal("export", model=tmp_path / "ablation", format=name)
    assert not (tmp_path / "refused").exists()
