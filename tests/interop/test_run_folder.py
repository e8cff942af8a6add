"""A run's folder in transformers' layout, judged by transformers' own readers."""

import json

import pytest
import torch
import transformers
from binding import ffi, lib, shape, to_c
from transformers.trainer_callback import TrainerState
from transformers.trainer_utils import get_last_checkpoint

SIZES = "vocab_size=20,n_embd=8,n_head=2,n_layer=1,n_positions=8,bos_token_id=0,eos_token_id=0"
SPEEDS = ["runtime", "samples_per_second", "steps_per_second"]


def test_transformers_reads_the_folder(tk, tmp_path):
    out = tmp_path / "out"
    options = {"head": lib.TK_HEAD_CAUSAL_LM, "from_scratch": True, "config_overrides": SIZES}
    model = tk.from_pretrained("gpt2", **options).model
    ids = torch.randint(20, (8, 6), dtype=torch.int32)
    values = ffi.from_buffer(ids.numpy())
    array = {"data": values, "dtype": lib.TK_DTYPE_I32, "shape": shape([6])}
    data = {"dataset": tk.array_dataset(size=8, arrays=[array, array])}
    folder = to_c(out)
    flags = {
        "output_dir": folder,
        "per_device_train_batch_size": 2,
        "max_steps": 10,
        "learning_rate": 0.01,
        "lr_scheduler_type": lib.TK_LR_LINEAR,
        "logging_steps": 5,
        "eval_steps": 2,
        "save_steps": 2,
        "save_total_limit": 2,
        "load_best_model_at_end": True,
        "transformers_layout": True,
    }
    trainer = tk.trainer_from_flags([flags], model=model, train=data, eval=data)
    tk.fit(trainer)
    tk.predict(trainer, [data], ffi.NULL, ffi.NULL)
    tk.save_results(tk.all_results(trainer), out)

    assert get_last_checkpoint(out) == str(out / "checkpoint-10")
    assert {path.name for path in out.glob("checkpoint*")} == {"checkpoint-8", "checkpoint-10"}
    earlier = TrainerState.load_from_json(out / "checkpoint-8" / "trainer_state.json")
    state = TrainerState.load_from_json(out / "trainer_state.json")
    assert (earlier.global_step, earlier.epoch, earlier.max_steps) == (8, 2, 10)
    assert (state.global_step, state.epoch) == (10, 2.5)
    assert isinstance(state.global_step, int)
    assert earlier.log_history == state.log_history[:5]
    losses = [row for row in state.log_history if "loss" in row]
    assert [row["learning_rate"] for row in losses] == pytest.approx([0.006, 0.001])
    mean = (losses[0]["loss"] + losses[1]["loss"]) / 2
    assert state.log_history[-1]["train_loss"] == pytest.approx(mean)
    assert state.best_metric == min(row.get("eval_loss", 99) for row in state.log_history)

    theirs = transformers.AutoModelForCausalLM.from_pretrained(state.best_model_checkpoint)
    logits = theirs(ids.long()).logits.flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(logits, ids.long().flatten())
    assert loss.item() == pytest.approx(state.best_metric, rel=1e-5)
    again = tk.from_pretrained(state.best_model_checkpoint, head=lib.TK_HEAD_CAUSAL_LM).model
    weights = tk.weights(again)
    for name, (weight, _) in tk.weights(model).items():
        assert torch.equal(tk.torch(weight), tk.torch(weights[name][0]))

    merged = {}
    for split in ["train", "eval", "predict"]:
        results = json.loads((out / f"{split}_results.json").read_text())
        assert {f"{split}_{key}" for key in [*SPEEDS, "samples"]} <= set(results)
        assert all(key == "epoch" or key.startswith(split) for key in results)
        merged |= results
    assert json.loads((out / "all_results.json").read_text()) == merged
    assert (merged["epoch"], merged["eval_loss"]) == (2.5, state.best_metric)
    assert merged["train_loss"] == pytest.approx(mean)
