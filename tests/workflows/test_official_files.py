"""Files as the authors' code saves them, around the tensors that it gave for the golden model."""

import csv
import json
import shutil

import golden
import numpy as np
import pytest
import safetensors.numpy
import tiny
import torch
from flax import nnx
from golden import error

from imaginefsl_jax import FewShotClassifier, UserError, weights
from imaginefsl_jax.backbones.loading import load_clip
from imaginefsl_jax.disk.torch_files import read_torch, write_torch
from imaginefsl_jax.layers.lora import LoraConfig
from imaginefsl_jax.methods.homdino import HomDinoNetwork
from imaginefsl_jax.methods.predictor import restore
from imaginefsl_jax.models.adapter import AdapterConfig
from imaginefsl_jax.models.heads import HeadConfig
from imaginefsl_jax.models.model_store import About, StoredModel, load_model, save_model
from imaginefsl_jax.workflows.model_files import open_model

GOLDEN = golden.tensors("homdino_tiny")
TEACHER = weights.under("init.", GOLDEN)
ADAPTER = {name: tensor for name, tensor in TEACHER.items() if name.startswith("adapter.")}
_RNG = np.random.default_rng(0)
V, VL, V_BIAS, VL_BIAS = (np.float32(_RNG.normal(0, 0.1, shape)) for shape in ((4, 128), (4, 32), 4, 4))
FILES = {
    "teacher": {"teacher_checkpoint.pth": {"teacher": TEACHER, "text_adapter": None}},
    "finetune": {
        "dtd_1shot_adapter.pth": ADAPTER,
        "dtd_1shot_linear.pth": {"linear.weight": V, "linear.bias": V_BIAS},
        "dtd_1shot_text.pth": {"text_classifier.weight": VL, "text_classifier.bias": VL_BIAS, "bias": 0 * VL_BIAS},
    },
    "lora": {
        "dtd_16shot_visual_model.pth": weights.under("visual_model.", golden.tensors("lora_tiny")),
        "dtd_16shot_visual_adapter.pth": ADAPTER,
        "dtd_16shot_visual_classifier.pth": {"linear.weight": V},
        "dtd_16shot_text_classifier.pth": {"linear.weight": VL},
    },
}


def write_golden_clip(folder, tiny_clip, scale=1.0):
    """The golden image tower, with the tiny text tower widened to match."""
    folder = shutil.copytree(tiny_clip, folder)
    tensors = safetensors.numpy.load_file(folder / "open_clip_model.safetensors")
    tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("visual.")}
    tensors |= weights.prefixed("visual.", weights.under("backbone.", TEACHER))
    del tensors["visual.mask_token"]
    tensors |= {
        "text_projection": np.tile(tensors["text_projection"], 2),
        "visual.proj": scale * tensors["visual.proj"],
    }
    safetensors.numpy.save_file(tensors, folder / "open_clip_model.safetensors")
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["model_cfg"]["vision_cfg"] = {"image_size": 48, "width": 128, "head_width": 64}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture(scope="module")
def clip(tiny_clip, tmp_path_factory):
    return write_golden_clip(tmp_path_factory.mktemp("golden") / "clip", tiny_clip)


@pytest.fixture
def folder(tmp_path):
    for files in FILES.values():
        for name, contents in files.items():
            write_torch(tmp_path / "released" / name, contents)
    return tmp_path / "released"


def run_on_golden_images(path, clip, function):
    model = restore(open_model(str(path), clip=clip, precision="float32"), precision="float32").model
    return nnx.jit(function)(model, GOLDEN["step0.images"])


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def test_a_fine_tuned_model_gives_the_authors_logits(folder, clip):
    (folder / "dtd_1shot_info.json").write_text('{"fusion_weight": 0.3}')
    v, vl = GOLDEN["step0.hom"] @ V.T + V_BIAS, unit(GOLDEN["step0.tower_tokens"][:, 0]) @ VL.T + VL_BIAS
    logits = run_on_golden_images(folder / "dtd_1shot_text.pth", clip, lambda model, pixels: model(pixels))
    assert error(logits, 100 * (0.3 * unit(v) + 0.7 * unit(vl))) < 1e-4


def test_the_lora_update_is_applied_once_and_alpha_is_recovered(folder, clip):
    path = folder / "dtd_16shot_visual_adapter.pth"
    assert open_model(str(path), clip=clip).settings["lora"] == LoraConfig(4, 8, 0.1)
    tokens = run_on_golden_images(path, clip, lambda model, pixels: model.tower(pixels))
    assert error(tokens, golden.tensors("lora_tiny")["tower_tokens"]) < 1e-4


@pytest.mark.parametrize("kind", FILES)
def test_import_then_export_gives_the_same_tensors(kind, folder, clip, run_job, tmp_path):
    source = folder / next(iter(FILES[kind]))
    run_job("export", tmp_path / "out", model=source, clip=clip, format="official")
    for name, contents in FILES[kind].items():
        np.testing.assert_equal(read_torch(tmp_path / "out" / name), contents)

    # Our own format keeps no tower, so this time it is rebuilt from CLIP and the factors.
    save_model(tmp_path / "ours", open_model(str(source), clip=clip))
    written = run_job("export", tmp_path / "rebuilt", model=tmp_path / "ours", format="official")["files"]
    for name, contents in FILES[kind].items():
        [twin] = [file for file in written if name.endswith(file.removeprefix("classifier"))]
        state, rebuilt = (side.get("teacher", side) for side in (contents, read_torch(tmp_path / "rebuilt" / twin)))
        assert rebuilt.keys() == state.keys()
        for key in state.keys() - {"mask_token"}:
            np.testing.assert_allclose(rebuilt[key], state[key], atol=1e-6, strict=True, err_msg=key)


def test_predict_and_evaluate_take_class_names_from_beside_the_files(
    folder, clip, colours, run_job, refusal, tmp_path, caplog
):
    def labels():
        run_job("predict", tmp_path / "out", model=folder / "dtd_1shot_linear.pth", clip=clip, images=colours / "test")
        return [row["label"] for row in csv.DictReader((tmp_path / "out/predictions.csv").read_text().splitlines())]

    rows = labels()
    assert len(rows) == 20 and "row numbers" in caplog.text and "dtd_1shot_info.json" in caplog.text
    settings = {"model": folder / "dtd_1shot_adapter.pth", "clip": clip, "data__root": colours}
    assert "does not name its classes" in refusal("evaluate", **settings)

    caplog.clear()
    (folder / "dtd_1shot_info.json").write_text(json.dumps({"classes": str(colours), "fusion_weight": "0.5"}))
    named = labels()
    assert named == [sorted(tiny.COLOURS)[int(row)] for row in rows] and "row numbers" not in caplog.text
    right = np.array(named) == np.repeat(sorted(tiny.COLOURS), 5)
    assert run_job("evaluate", tmp_path / "scored", **settings)["accuracy"] == pytest.approx(100 * right.mean())


def test_a_list_keeps_its_order_and_folders_sort_as_in_torchvision(folder, clip):
    given = ["b", "10", "Z", "2"]
    (folder / "names.txt").write_text("\r\n".join(given), encoding="utf-16")
    tiny.write_classes(folder / "train", 0, classes=given)
    for classes, expected in ((given, given), ("names.txt", given), ("train", ["10", "2", "Z", "b"])):
        (folder / "dtd_1shot_info.json").write_text(json.dumps({"classes": classes}), encoding="utf-8-sig")
        assert FewShotClassifier.load(folder / "dtd_1shot_adapter.pth", clip=clip).classes == expected


@pytest.mark.parametrize("name", ["teacher_checkpoint.pth", "dtd_16shot_visual_adapter.pth", "dtd_1shot_text.pth"])
def test_any_of_the_files_serves_as_pretrained(name, folder, clip):
    stored = open_model(str(folder / name), "pretrained", clip=clip)
    assert stored.about.clip.fingerprint == load_clip(clip).identity.fingerprint
    kernel = stored.arrays["adapter.stack.blocks.1.mixer.qkv.kernel"]
    np.testing.assert_array_equal(kernel.T, ADAPTER["adapter.blocks.1.attn.qkv.weight"])


def test_fine_tuning_starts_from_a_teacher_file(run_job, tiny_clip, colours, tmp_path):
    adapter = AdapterConfig.for_width(16, 1)
    teacher = weights.arrays(HomDinoNetwork(32, adapter, HeadConfig(16, 8, 32), 0.0, nnx.Rngs(5)))
    about = About(load_clip(tiny_clip).identity)
    save_model(tmp_path / "pre", StoredModel("pretrained_adapter", about, {"adapter": adapter}, teacher))
    run_job("export", tmp_path / "out", model=tmp_path / "pre", format="official")
    settings = {"clip": tiny_clip, "data__root": colours, "steps": 1, "batch_size": 8, "augment": False}
    run_job(
        "finetune", tmp_path / "run", pretrained=tmp_path / "out/teacher_checkpoint.pth", learning_rate=0, **settings
    )
    tuned = weights.under("adapter.", load_model(tmp_path / "run").arrays)
    assert error(tuned, weights.under("adapter.", teacher)) == 0


@pytest.mark.parametrize("name", ["teacher_checkpoint.pth", "dtd_16shot_text_classifier.pth"])
def test_a_file_with_a_tower_is_checked_against_clip(name, folder, tiny_clip, tmp_path):
    for other in (tiny_clip, write_golden_clip(tmp_path / "near", tiny_clip, scale=1.02)):
        with pytest.raises(UserError, match="another CLIP"):
            open_model(str(folder / name), clip=other)


def test_an_adapter_is_refused_on_a_tower_of_its_width_that_is_not_clip(folder, tmp_path):
    with pytest.raises(UserError, match="another CLIP"):
        open_model(str(folder / "dtd_1shot_adapter.pth"), clip=tiny.write_siglip(tmp_path / "siglip"))


@pytest.mark.parametrize(
    "info, message",
    [
        ({"classes": ["a", "b"]}, "gives 2 classes, but the classifier has 4"),
        ({"classes": ["a", "b", "c", "a"]}, "'a' twice"),
        ({"classes": "absent.txt"}, "Cannot read"),
        ({"fuse_weight": 0.5}, "Did you mean fusion_weight"),
        ({"fusion_weight": 30}, "from 0 to 1"),
        ({"fusion_weight": "0,3"}, "from 0 to 1"),
        ({"format_version": 2}, "newer release"),
        (["a", "b"], "must look like"),
    ],
)
def test_mistakes_in_the_info_file_are_named(info, message, folder, clip):
    (folder / "dtd_1shot_info.json").write_text(json.dumps(info))
    with pytest.raises(UserError, match=message):
        open_model(str(folder / "dtd_1shot_adapter.pth"), clip=clip)


def test_incomplete_renamed_and_unsafe_files_are_named(folder, clip, refusal):
    def message(name):
        return refusal("export", model=folder / name, clip=clip)

    assert "Give one of them" in message("")
    (folder / "dtd_1shot_text.pth").rename(folder / "dtd_1shot_text (1).pth")
    assert "Put dtd_1shot_text.pth beside it" in message("dtd_1shot_adapter.pth")
    assert "named with one stem" in message("dtd_1shot_text (1).pth")
    write_torch(folder / "dtd_1shot_text.pth", {"text_classifier.weight": VL[:3], "text_classifier.bias": VL_BIAS[:3]})
    assert "do not fit" in message("dtd_1shot_adapter.pth")
    torch.save({"teacher": UserError("not a tensor")}, folder / "teacher_checkpoint.pth")
    assert "not safe to open" in message("teacher_checkpoint.pth")
