from imaginefsl_jax.models.model_store import load_model


def test_the_quickstart_pretrains_then_beats_zero_shot(run_job, tiny_clip, tmp_path, caplog):
    results = run_job("quickstart", tmp_path, clip=tiny_clip, pretrain_steps=2, adapter__depth=1, learning_rate=1e-2)
    assert results["num_test"] == 300 and results["accuracy"] > results["zero_shot_accuracy"] + 15
    assert f"Few-shot: {results['accuracy']:.1f}%" in caplog.text
    assert load_model(tmp_path / "pretrain").kind == "pretrained_adapter"
