"""Compares a model of ours with the one of `transformers` that it was loaded from."""

import os
import tempfile
from pathlib import Path

os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", ORT_DISABLE_TELEMETRY="1")
import onnxruntime
import torch
import transformers
from binding import ffi, lib, shape, to_c
from safetensors.torch import load_file

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
THEIR_NAMES = {"target": "labels", "decoder_input": "decoder_input_ids"}


def perturbed(model):
    """Moves every weight, so that zero biases and unit norms hide nothing."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.1)
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var", "final_logits_bias")):
                buffer.add_(torch.rand_like(buffer) * 0.5)
    return model.eval()


def padded_ids(vocabulary, lengths=(9, 6, 3), padding=0):
    """A batch with "input" and "attention_mask". The ids 0 to 3 are left to special tokens."""
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    ids = torch.randint(4, vocabulary, mask.shape)
    return {"input": ids.masked_fill(mask == 0, padding), "attention_mask": mask}


def with_next_tokens(batch):
    """Adds a causal language model's "target"."""
    labels = batch["input"].masked_fill(batch["attention_mask"] == 0, -100)
    return {**batch, "target": torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)}


def batch_of(tk, fields):
    batch = ffi.new("tk_batch *")
    for name, x in fields.items():
        tk.put(batch, name, tk.tensor(x))
    return batch


def our_output(tk, model, fields):
    outputs = ffi.new("tk_batch *")
    tk.forward_batch(model, batch_of(tk, fields), outputs)
    return tk.torch(tk.get(outputs, "output"))


def run_theirs(model, fields):
    """What `transformers` gives for a batch with our names: the output, and the loss or None."""
    names = {**THEIR_NAMES, "input": model.main_input_name}
    arguments = {names.get(name, name): x for name, x in fields.items()}
    kind = type(model).__name__
    if "labels" in arguments and kind.endswith("ForQuestionAnswering"):
        arguments["start_positions"], arguments["end_positions"] = arguments.pop("labels").unbind(1)
    elif "labels" in arguments and kind.endswith(("LMHeadModel", "ForCausalLM")):
        arguments["labels"] = torch.nn.functional.pad(fields["target"][:, :-1], (1, 0), value=-100)
    result = model(**arguments)
    if "start_logits" in result:
        return torch.stack([result.start_logits, result.end_logits], -1), result.loss
    return result["logits" if "logits" in result else "last_hidden_state"], result.get("loss")


def assert_close(ours, theirs, what, tolerance=1e-4):
    """Within the tolerance, as a share of the largest value if that is above 1."""
    assert ours.shape == theirs.shape, f"{what}: {ours.shape}, not {theirs.shape}"
    error = (ours.double() - theirs.detach().double()).abs().max().item()
    assert error <= tolerance * max(1, theirs.abs().max().item()), f"{what} is off by {error}"


def dataset_of(tk, fields):
    arrays = []
    for name, x in fields.items():
        is_float = x.is_floating_point()
        data = ffi.from_buffer((x.float() if is_float else x.int()).contiguous().numpy())
        dtype = lib.TK_DTYPE_F32 if is_float else lib.TK_DTYPE_I32
        arrays.append(
            {"name": to_c(name), "data": data, "dtype": dtype, "shape": shape(x.shape[1:])}
        )
    tk.lent.append(arrays)
    return tk.array_dataset(size=len(fields["input"]), arrays=arrays)


def parameters_of(tk, model):
    return {name: x for name, (x, is_parameter) in tk.weights(model).items() if is_parameter}


def gradients_of(tk, model):
    """A weight that the loss does not reach gets zeros."""
    found = {}
    for name, weight in parameters_of(tk, model).items():
        grad = tk.grad(weight)
        found[name] = tk.torch(grad) if grad.generation else torch.zeros_like(tk.torch(weight))
    return found


def backward_from_loss(tk, model, fields):
    """The model's own loss and its gradients, from a trainer that is kept in evaluation mode."""
    found = []

    def on_event(state, event):
        if event == lib.TK_EVENT_BEFORE_FORWARD:
            tk.set_training(model, False)
        if event == lib.TK_EVENT_AFTER_BACKWARD:
            found.extend([tk.item(state.loss), gradients_of(tk, model)])

    trainer = tk.trainer_create(
        model=model,
        train={"dataset": dataset_of(tk, fields), "batch_size": len(fields["input"])},
        duration="1ba",
        progress=lib.TK_PROGRESS_NONE,
    )
    tk.listen(trainer, on_event=on_event)
    tk.fit(trainer)
    return found


def backward_from_direction(tk, model, fields, direction):
    outputs = ffi.new("tk_batch *")
    tk.forward_batch(model, batch_of(tk, fields), outputs)
    loss = tk.sum(tk.mul(tk.get(outputs, "output"), tk.tensor(direction)))
    tk.backward(loss)
    return tk.item(loss), gradients_of(tk, model)


def check_round_trip(tk, ours, theirs, folder):
    tk.save_model(ours, folder)
    back, report = type(theirs).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert back.config.architectures == [type(theirs).__name__]
    expected = theirs.state_dict()
    for name, weight in back.state_dict().items():
        assert torch.equal(weight, expected[name]), name
    return back


def check_gradients(tk, ours, gradients, theirs, folder):
    """Each side saves its gradients in place of its weights, which gives them the same names."""
    for name, weight in parameters_of(tk, ours).items():
        tk.assign(weight, tk.tensor(gradients[name]))
    tk.save_model(ours, folder / "ours")
    for weight in theirs.parameters():
        weight.data = torch.zeros_like(weight) if weight.grad is None else weight.grad
    theirs.save_pretrained(folder / "theirs")
    found, expected = (
        load_file(folder / side / "model.safetensors") for side in ("ours", "theirs")
    )
    assert found.keys() == expected.keys(), found.keys() ^ expected.keys()
    assert any(x.abs().max() > 1e-3 for x in expected.values())
    for name, grad in expected.items():
        assert_close(found[name], grad, f"the gradient of {name}")


def check_onnx(tk, ours, theirs, fields, path, run):
    """Exports on the batch, and runs on one with another sample more."""
    tk.export_onnx(ours, batch_of(tk, fields), path, outputs="output")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    larger = {name: torch.cat([x[-1:], x]) for name, x in fields.items()}
    inputs = {x.name: larger[x.name].numpy() for x in session.get_inputs()}
    output = torch.from_numpy(session.run(["output"], inputs)[0])
    assert_close(output, run(theirs, larger)[0], "the output of ONNX")


def check_model(tk, theirs, fields, run=run_theirs, onnx=True):
    """Checks the output, the loss, every gradient, the round trip and the export, within 1e-4.

    `theirs` is a tiny model of `transformers`, which this spoils. `fields` is a batch of PyTorch
    tensors under our names. Without a "target", the gradients are those of a random direction.
    `run` stands in for run_theirs, where that does not know what to do.
    """
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        perturbed(theirs).save_pretrained(folder / "original")
        ours = tk.from_pretrained(folder / "original").model
        output, loss = run(theirs, fields)
        assert_close(our_output(tk, ours, fields), output, "the output")
        back = check_round_trip(tk, ours, theirs, folder / "saved")
        assert_close(run(back, fields)[0], output, "the output after the round trip")
        if onnx:
            check_onnx(tk, ours, theirs, fields, folder / "model.onnx", run)
        if loss is None:
            direction = torch.randn_like(output) / output.numel() ** 0.5
            loss = (output * direction).sum()
            our_loss, gradients = backward_from_direction(tk, ours, fields, direction)
        else:
            our_loss, gradients = backward_from_loss(tk, ours, fields)
        loss.backward()
        assert_close(torch.tensor(our_loss), loss, "the loss")
        check_gradients(tk, ours, gradients, theirs, folder)
