"""The real transformers and diffusers classes, with tiny random weights."""

import shutil

import numpy as np
import pytest

from imaginefsl_jax.config import load_config
from imaginefsl_jax.errors import UserError
from imaginefsl_jax.inputs.datasets import open_images
from imaginefsl_jax.synthesis.backends import Request
from imaginefsl_jax.synthesis.local_models import LocalLanguageModel, LocalPipeline
from imaginefsl_jax.synthesis.samplers import known_sampling

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
diffusers = pytest.importorskip("diffusers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<end>", "<unknown>", "A", "photo", "of", "heron", "kettle", "view", "shot", "example"]


def word_tokenizer(**options):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unknown>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", **options)


@pytest.fixture(scope="module")
def tiny_sd3(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "hidden_size": 8, "intermediate_size": 8, "projection_dim": 8}
    clip = transformers.CLIPTextConfig(
        **sizes, num_hidden_layers=2, num_attention_heads=2, bos_token_id=1, eos_token_id=0, pad_token_id=0
    )
    t5 = transformers.T5Config(vocab_size=len(WORDS), d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    tokenizer = word_tokenizer(pad_token="<end>", model_max_length=77)
    pipeline = diffusers.StableDiffusion3Pipeline(
        transformer=diffusers.SD3Transformer2DModel(
            sample_size=16,
            in_channels=4,
            out_channels=4,
            num_layers=2,
            attention_head_dim=4,
            num_attention_heads=2,
            joint_attention_dim=16,
            caption_projection_dim=8,
            pooled_projection_dim=16,
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        vae=diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, shift_factor=0.06, scaling_factor=1.5),
        text_encoder=transformers.CLIPTextModelWithProjection(clip),
        text_encoder_2=transformers.CLIPTextModelWithProjection(clip),
        text_encoder_3=transformers.T5EncoderModel(t5),
        **dict.fromkeys(("tokenizer", "tokenizer_2", "tokenizer_3"), tokenizer),
    )
    folder = tmp_path_factory.mktemp("sd3")
    pipeline.save_pretrained(folder)
    return folder


def test_stable_diffusion_3_gives_each_image_its_own_seed(synthesize, tiny_sd3, tmp_path):
    local = {"images.url": "", "images.model": tiny_sd3, "images.steps": 2, "images.keep_size": 12, "captions": 2}
    local |= {"images.options": '{"negative_prompt": "shot", "max_sequence_length": 16}', "local.device": "cpu"}
    pixels = []
    for batch_size in (1, 3):
        synthesize(f"batch{batch_size}", **local, **{"images.batch_size": batch_size})
        images = open_images(tmp_path / f"batch{batch_size}")
        pixels.append(np.array([images.image(index, view) for index in range(4) for view in range(2)], float))
    assert pixels[0].shape == (8, 12, 12, 3)
    distances = np.abs(pixels[0][:, None] - pixels[1][None]).mean(axis=(2, 3, 4))
    assert distances.diagonal().max() < 1 and distances[~np.eye(8, dtype=bool)].min() > 5


def test_mistakes_with_a_pipeline_are_named(synthesize, tiny_sd3, tmp_path):
    for settings, message in (
        ({"images.model": tmp_path}, "Cannot load the model for --config.images.model"),
        ({"images.model": tiny_sd3, "images.options": '{"guidance": 3}'}, "takes no guidance"),
        ({"images.model": tiny_sd3, "images.size": 15}, "--config.images.size"),
    ):
        with pytest.raises(UserError, match=message):
            synthesize(**settings, **{"images.url": ""})


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("stabilityai/sdxl-turbo", (4, 0)),
        ("/models/SDXL_Turbo/", (4, 0)),
        ("black-forest-labs/FLUX.1-schnell", (4, 0)),
        ("stabilityai/stable-diffusion-3.5-large-turbo", (4, 0)),
        ("stabilityai/stable-diffusion-3.5-large", (28, 3.5)),
        ("black-forest-labs/FLUX.2-klein-base-4B", ()),
        ("", ()),
    ],
)
def test_a_model_is_known_by_its_name(model, advice):
    assert tuple(known_sampling(model).values()) == advice


def test_a_few_step_model_runs_as_it_was_made_to_or_is_refused(tiny_sd3, tmp_path):
    def run(name, **settings):
        folder = shutil.copytree(tiny_sd3, tmp_path / name, dirs_exist_ok=True)
        config = load_config("synthesize", {"images.model": folder, "local.device": "cpu", **settings})
        backend = LocalPipeline(config.images, "images", config.local)
        backend.generate([Request("A photo", 0)], lambda position, image: None)
        return backend._model.num_timesteps, backend._model.guidance_scale

    assert run("stable-diffusion-3.5-large-turbo") == (4, 0)
    assert run("stable-diffusion-3.5-large-turbo", **{"images.steps": 1}) == (1, 0)
    with pytest.raises(UserError, match="made for a few steps, but its pipeline would take 28"):
        run("my-lightning")
    assert run("my-lightning", **{"images.steps": 2, "images.options": '{"guidance_scale": 1}'}) == (2, 1)


def test_a_reply_depends_on_its_seed_and_not_on_its_batch(tmp_path):
    torch.manual_seed(0)
    sizes = {"vocab_size": len(WORDS), "hidden_size": 16, "intermediate_size": 16, "initializer_range": 0.3}
    shape = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2, eos_token_id=0)
    transformers.LlamaForCausalLM(shape).save_pretrained(tmp_path)
    word_tokenizer(chat_template="{{ messages[0].content }}").save_pretrained(tmp_path)
    requests = [Request("A photo of heron"[: 7 + 9 * (seed % 2)], seed) for seed in range(24)]

    def replies(batch_size):
        settings = {"llm.model": tmp_path, "llm.max_tokens": 6, "llm.batch_size": batch_size, "local.device": "cpu"}
        config, saved = load_config("synthesize", settings), {}
        LocalLanguageModel(config.llm, "llm", config.local).generate(requests, saved.__setitem__)
        return [saved[position] for position in range(len(requests))]

    batched = replies(16)
    assert batched == replies(1) and len(set(batched)) > 12
    assert {reply.cut_off for reply in batched} == {True, False}
    assert all(reply.cut_off == (len(reply.text.split()) == 6) for reply in batched)
