"""The training steps for eight TPU or GPU devices: they lower, and they keep images and tokens where they are."""

import pytest
from training import processes, programs

OFDB = {"network.image_size": 16, "network.patch": 8, "network.width": 16, "network.depth": 2}


@pytest.fixture(scope="module", params=["homdino", "finetune_lora", "ofdb_pretrain"])
def found(request, pretraining, tiny_clip, colours):
    settings = {
        "homdino": pretraining,
        "finetune_lora": {"clip": tiny_clip, "data.root": colours, "adapter.depth": 1},
        "ofdb_pretrain": OFDB | {"data.root": colours},
    }
    return processes.Child(programs.examine, request.param, settings[request.param], devices=8).result()


def test_steps_lower_with_each_devices_products_and_attention(found):
    assert "bf16" in found["TPU"]["products"] and "bf16" in found["A100"]["products"]
    assert "f16" in found["T4"]["products"]
    assert found["A100"]["calls"] == ["__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"]
    assert found["TPU"]["calls"] == found["T4"]["calls"] == []


def test_devices_exchange_gradients_and_no_images_or_tokens(found):
    preparing, updating = found["sent"]
    # Stratifying the masks takes a number or two for each example.
    assert sum(size for _, _, size in preparing) <= 2 * programs.BATCH
    assert {kind for kind, _, _ in updating} == {"all-reduce"}
    assert all(sum(length != "1" for length in shape.split(",")) <= 2 for _, shape, _ in updating)
    # LoRA's factors are summed in the larger form in which they are multiplied.
    assert found["parameters"] <= sum(size for _, _, size in updating) < 1.7 * found["parameters"]


def test_fused_attention_has_the_plain_values_and_gradients_at_odd_lengths():
    cases = [(8, 3, False), (8, 3, True), (8, 4, False), (11, 3, False)]
    assert max(processes.Child(programs.fused_attention_errors, cases, devices=8).result()) < 0.02


def test_fused_attention_on_several_devices_hits_the_compilation_cache(tmp_path):
    assert processes.Child(programs.fused_attention_cache_hits, tmp_path, devices=8).result() == 1
