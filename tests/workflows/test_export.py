"""Every export, loaded strictly in PyTorch and compared with our logits on a JPEG that is not square."""

import dataclasses
import json
import runpy
import subprocess
import sys

import golden
import imagecodecs
import numpy as np
import pytest
import tifffile
import tiny
import torch
from etils import epath
from flax import nnx
from golden import error
from PIL import Image

from imaginefsl_jax import FewShotClassifier, weights
from imaginefsl_jax.backbones.image_tower import ImageTower
from imaginefsl_jax.convert import imaginefsl_torch
from imaginefsl_jax.convert.single_file import single_file
from imaginefsl_jax.disk.name_table import to_theirs
from imaginefsl_jax.disk.torch_files import read_torch
from imaginefsl_jax.evaluation.encoder import open_encoder
from imaginefsl_jax.image_set import FORMAT_1_RANGE, ValueRange
from imaginefsl_jax.inputs.framing import Framing, Preprocessing
from imaginefsl_jax.inputs.pictures import read_picture
from imaginefsl_jax.layers.lora import LoraConfig
from imaginefsl_jax.layers.norm import standardise, unit
from imaginefsl_jax.methods.fitting import from_names
from imaginefsl_jax.methods.predictor import restore
from imaginefsl_jax.methods.registry import classifier_type
from imaginefsl_jax.models import networks
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.architecture import Architecture
from imaginefsl_jax.models.model_store import load_model, save_model
from imaginefsl_jax.training.checkpoints import Checkpoints
from imaginefsl_jax.workflows.export import as_torch
from imaginefsl_jax.workflows.model_files import open_model

# Not in the order in which torchvision sorts folders.
CLASSES = ["red", "grün", "Blue", "=yellow"]
TRAINED = ["finetune", "finetune_lora"]
MODELS = [*TRAINED, "siglip_finetune_lora", "zero_shot", "instant", "dinov2_instant", "unpictured_instant"]
DEEP_RANGE = ValueRange(1000, 70000)
WITHOUT_JAX = """
import json, sys
sys.modules.update(dict.fromkeys(["jax", "jaxlib", "flax", "imaginefsl_jax", "torchvision", "scipy", "etils"]))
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


def new_model(kind, encoder):
    settings = {"adapter": AdapterConfig.for_width(encoder.backbones[0].config.output, 1)}
    settings |= {"lora": LoraConfig(16, 32.0, 0.1)} if kind == "finetune_lora" else {}
    model = classifier_type(kind).outline(encoder, len(CLASSES), **settings)
    model = weights.replace(model, {"fusion": np.float32(0.4), "confidence": np.float32(3)})
    return disturbed(model.store(encoder.about(CLASSES, CLASSES)))


def new_instant(encoder, named, pictured):
    stored = new_model("instant", encoder)
    arrays = {"named": named, "pictured": pictured, "name_weight": 0.7, "names_alone": 1.3}
    arrays |= {"spread": 1 + stored.arrays["spread"], "text": 20 * stored.arrays["text"]}
    return dataclasses.replace(stored, arrays=stored.arrays | {name: np.float32(a) for name, a in arrays.items()})


@pytest.fixture(scope="module")
def models(tiny_clip, tmp_path_factory):
    """A folder with a model of each kind, on each family of towers."""
    folder = tmp_path_factory.mktemp("models")
    siglip, dinov2 = tiny.write_siglip(folder / "siglip"), tiny.write_dinov2(folder / "dinov2")
    clip, both = open_encoder(tiny_clip, precision="float32"), open_encoder(siglip, [dinov2], "float32")
    alone = open_encoder("", [dinov2], "float32").framed("centre")
    stored = {
        "finetune": new_model("finetune", clip.framed("centre", DEEP_RANGE)),
        "finetune_lora": new_model("finetune_lora", clip),
        "siglip_finetune_lora": new_model("finetune_lora", dataclasses.replace(both, towers=())),
        "zero_shot": from_names(clip, CLASSES, CLASSES, ["a {}."]).stored(),
        "instant": new_instant(both, [1, 0, 1, 1], [1, 1, 1, 1]),
        "dinov2_instant": new_instant(alone, [0, 0, 0, 0], [1, 1, 1, 1]),
        "unpictured_instant": new_instant(clip, [1, 1, 1, 1], [1, 0, 1, 0]),
    }
    for name, model in stored.items():
        save_model(folder / name, model)
    network = networks.new_network(Architecture("vit", 16, (1,), patch=8, heads=1, image_size=16), len(CLASSES))
    save_model(folder / "ofdb", disturbed(networks.store(network, CLASSES, DEEP_RANGE)))
    return folder


@pytest.fixture(scope="module")
def jpeg(tmp_path_factory):
    path = tmp_path_factory.mktemp("jpeg") / "wide.jpg"
    coarse = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    Image.fromarray(coarse).resize((157, 100), Image.Resampling.BICUBIC).save(path)
    return path


def ours(path, jpeg, function=lambda model, pixels: model(pixels), clip=""):
    predictor = restore(open_model(str(path), precision="float32"), clip, "float32")
    pixels = predictor.about.preprocessing.framing(read_picture(jpeg))
    return np.asarray(nnx.jit(function)(predictor.model, pixels[None]))


def exported(folder):
    return runpy.run_path(str(folder / "imaginefsl_torch.py"))["Classifier"].load()


@pytest.mark.parametrize("name", MODELS)
def test_torch_gives_our_logits(name, models, jpeg, run_job, tmp_path):
    run_job("export", tmp_path, model=models / name)
    model = exported(tmp_path)
    logits, expected = model(model.preprocess(jpeg)[None]), ours(models / name, jpeg)
    assert error(logits.detach().numpy(), expected) < 1e-4
    label = CLASSES[expected.argmax()]
    assert model.predict([jpeg, Image.open(jpeg), np.asarray(Image.open(jpeg))], batch_size=2) == [label] * 3
    assert model.predict(np.asarray(Image.open(jpeg))) == [label] and model.predict([]) == []


@pytest.mark.parametrize("name", ["finetune_lora", "zero_shot", "dinov2_instant", "ofdb"])
def test_a_standalone_model_predicts_as_its_original(name, models, jpeg, run_job, tmp_path):
    run_job("export", tmp_path, model=models / name, format="standalone")
    original, standalone = (FewShotClassifier.load(path).predict_proba(jpeg) for path in (models / name, tmp_path))
    np.testing.assert_array_equal(standalone, original)


@pytest.mark.parametrize("name", ["finetune", "unpictured_instant"])
def test_onnx_gives_our_probabilities(name, models, jpeg, run_job, tmp_path):
    results = run_job("export", tmp_path, model=models / name, format="onnx", images=jpeg)
    assert results["agreement"]["largest_difference"] < 1e-4


@pytest.mark.parametrize("kind", ["instant", *TRAINED])
def test_a_model_of_format_1_predicts_in_torch_as_it_did(kind, tiny_clip, colours, run_job, tmp_path):
    folder = golden.FIXTURES / "format_1"
    run_job("export", tmp_path, model=folder / kind, clip=tiny_clip)
    model, paths = exported(tmp_path), sorted(colours.glob("test/*/0.png"))
    expected = json.loads((folder / "probabilities.json").read_text())[kind]
    np.testing.assert_allclose(model.predict_proba(paths), expected, rtol=0.01, atol=1e-5)
    logits = model(model.preprocess(paths[0])[None]).detach().numpy()
    assert error(logits, ours(folder / kind, paths[0], clip=tiny_clip)) < 1e-4


def test_a_fitted_model_on_towers_that_have_moved_gives_our_probabilities(tiny_clip, colours, jpeg, run_job, tmp_path):
    tower = tiny.write_dinov2(tmp_path / "old")
    run_job("instant", tmp_path / "run", clip=tiny_clip, towers=tower, data__root=colours, precision="float32")
    expected = FewShotClassifier.load(tmp_path / "run", precision="float32").predict_proba([jpeg])
    run_job("export", tmp_path / "out", model=tmp_path / "run", towers=(tmp_path / "old").rename(tmp_path / "new"))
    assert error(exported(tmp_path / "out").predict_proba(jpeg).numpy(), expected) < 1e-4


def test_a_smaller_tower_with_registers_and_swiglu_gives_our_tokens():
    config = dataclasses.replace(tiny.IMAGE, size=24, registers=2, activation="swiglu", epsilon=1e-2, mean=(0.2,) * 3)
    tower, first = ImageTower(config, nnx.Rngs(0)), imaginefsl_torch.Tower((), **dataclasses.asdict(tiny.IMAGE))
    theirs = imaginefsl_torch.Tower([1], **dataclasses.asdict(config)).requires_grad_(False)
    theirs.load_state_dict({n: torch.tensor(a) for n, a in to_theirs(as_torch._TOWER, weights.arrays(tower)).items()})
    pixels = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    normalised = torch.tensor(np.float32((pixels / 255 - first.mean) / first.std)).permute(0, 3, 1, 2)
    tokens, [inner] = theirs(theirs.own_pixels(normalised, first))
    expected, [expected_inner] = nnx.jit(lambda tower: tower.with_blocks(pixels, [1], standardise))(tower)
    assert error(tokens.numpy(), expected) < 1e-4 and error(inner.numpy(), expected_inner) < 1e-4


def test_torch_runs_where_jax_cannot_be_imported(models, jpeg, run_job, tmp_path):
    run_job("export", tmp_path, model=models / "instant")
    command = [sys.executable, "-I", "-c", WITHOUT_JAX, tmp_path, jpeg]
    labels, probabilities = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    expected = torch.tensor(ours(models / "instant", jpeg)).softmax(-1).numpy()
    assert labels == [CLASSES[expected.argmax()]] and error(probabilities, expected) < 1e-4


@pytest.fixture(scope="module")
def preprocess(tmp_path_factory):
    """The pixels that the exported module makes of a picture, without normalisation."""
    path = tmp_path_factory.mktemp("module") / "imaginefsl_torch.py"
    path.write_text(single_file(path.name), encoding="utf-8")
    classifier = runpy.run_path(str(path))["Classifier"]
    tower = dataclasses.asdict(tiny.IMAGE) | {"levels": [], "mean": [0] * 3, "std": [1] * 3}
    description = {"kind": "zero_shot", "classes": CLASSES, "towers": [tower], "head": {}}

    def pixels(picture, preprocessing):
        model = classifier(description | {"preprocessing": dataclasses.asdict(preprocessing)})
        return (255 * model.preprocess(picture)).round().permute(1, 2, 0).numpy()

    return pixels


@pytest.mark.parametrize(
    "preprocessing",
    [
        Preprocessing(Framing(32), FORMAT_1_RANGE),
        Preprocessing(Framing(32, "whole", resampling="bilinear"), DEEP_RANGE),
        Preprocessing(Framing(32, shorter_side=37, rounds_down=True)),
    ],
)
def test_torch_prepares_pictures_as_we_do(preprocessing, preprocess, tmp_path):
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
    Image.merge("LA", [Image.new("L", colour.size, 255), colour.getchannel("A")]).save(tmp_path / "white_drawing.png")
    (tmp_path / "deep_colour.png").write_bytes(imagecodecs.png_encode(np.dstack([deep, deep // 2, deep // 3])))
    (tmp_path / "no_end.jpg").write_bytes((tmp_path / "turned1.jpg").read_bytes()[:-2])
    for path in tmp_path.iterdir():
        for given in (path, path.read_bytes(), *([] if path.stem == "no_end" else [Image.open(path)])):
            theirs = preprocess(given, preprocessing)
            expected = preprocessing.framing(read_picture(given, value_range=preprocessing.value_range))
            np.testing.assert_array_equal(theirs, expected, path.name)


def test_without_tifffile_only_a_deep_colour_tiff_is_refused(preprocess, tmp_path, monkeypatch):
    preprocessing = Preprocessing(Framing(32), DEEP_RANGE)
    deep = np.random.default_rng(0).integers(0, 65536, (51, 40, 3), np.uint16)
    expected = {}
    for name, values in {"plain": np.uint8(deep // 256), "grey": deep[..., 0], "colour": deep}.items():
        tifffile.imwrite(tmp_path / f"{name}.tiff", values)
        expected[name] = preprocess(tmp_path / f"{name}.tiff", preprocessing)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    for name in ("plain", "grey"):
        np.testing.assert_array_equal(preprocess(tmp_path / f"{name}.tiff", preprocessing), expected[name])
    with pytest.raises(ModuleNotFoundError, match="pip install tifffile"):
        preprocess(tmp_path / "colour.tiff", preprocessing)


@pytest.mark.parametrize("kind", TRAINED)
def test_official_files_give_our_logits_in_torchvisions_order(kind, models, jpeg, run_job, tmp_path, caplog):
    """The files go into modules with the authors' names, and are combined as the paper says."""
    files = run_job("export", tmp_path / "official", model=models / kind, format="official")["files"]
    assert ("cuts out their centres" in caplog.text) == (kind == "finetune_lora")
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
    assert open_model(str(tmp_path / "network.pth")).about == load_model(models / "ofdb").about


@pytest.mark.parametrize("keeps", ["whole", "centre"])
def test_transformers_gives_the_logits_of_the_lora_tower(keeps, models, jpeg, run_job, tiny_clip, tmp_path):
    from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

    saved = (models if keeps == "whole" else golden.FIXTURES / "format_1") / "finetune_lora"
    run_job("export", tmp_path, model=saved, clip=tiny_clip, format="transformers")
    model, report = CLIPModel.from_pretrained(tmp_path / "clip", output_loading_info=True)
    assert not any(report.values())
    prompts = ["a photo of a red.", "blue"]
    inputs = CLIPTokenizer.from_pretrained(tmp_path / "clip")(prompts, padding=True, return_tensors="pt")
    inputs |= CLIPImageProcessorPil.from_pretrained(tmp_path / "clip")(Image.open(jpeg), return_tensors="pt")
    embedding = ours(saved, jpeg, lambda model, pixels: unit(model.tower(pixels)[:, 0]), tiny_clip)
    expected = (
        100 * embedding @ open_encoder(tiny_clip, precision="float32").embed_prompts([[text] for text in prompts]).T
    )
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
    assert "is not a workdir" in refusal("export", models / "instant", model=models / "instant")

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
    for name in ("official", "transformers"):
        assert "--config.format=torch" in refusal("export", model=models / "siglip_finetune_lora", format=name)
    stored = load_model(models / "finetune")
    save_model(tmp_path / "baseline", dataclasses.replace(stored, kind="coop"))
    assert "format=standalone" in refusal("export", model=tmp_path / "baseline")
    stored.settings["adapter"]["pooling"] = "hom_no_roots"
    save_model(tmp_path / "ablation", stored)
    for name in ("torch", "official"):
        assert "hom_no_roots" in refusal("export", model=tmp_path / "ablation", format=name)
    assert not (tmp_path / "refused").exists()
