from imaginefsl_jax.models.model_store import load_model
from imaginefsl_jax.workflows import quickstart


def test_the_quickstart_pretrains_then_beats_zero_shot(run_job, tiny_clip, tmp_path, caplog, monkeypatch):
    settings = {"clip": tiny_clip, "pretrain_steps": 2, "adapter__depth": 1, "learning_rate": 1e-2}
    results = run_job("quickstart", tmp_path, **settings)
    assert results["num_test"] == 300 and results["accuracy"] > results["zero_shot_accuracy"] + 15
    assert "warning" not in results
    assert f"Few-shot: {results['accuracy']:.1f}%" in caplog.text
    assert load_model(tmp_path / "pretrain").kind == "pretrained_adapter"

    # A run that was stopped keeps the batch that its pretraining began with.
    (tmp_path / "results.json").unlink()
    monkeypatch.setattr(quickstart, "_PAIRS", 16)
    assert run_job("quickstart", tmp_path, **settings)["accuracy"] == results["accuracy"]
