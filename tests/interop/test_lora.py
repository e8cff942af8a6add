"""LoRA against PEFT: outputs and gradients in both directions, and after merging."""

import json

import peft
import pretrained
import pytest
import torch
import transformers as hf
from binding import ffi, lib
from pretrained import assert_close, our_output, padded_ids, perturbed, run_theirs
from safetensors.torch import load_file

SMALL = {
    "vocab_size": 30,
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
GPT2 = {"vocab_size": 30, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 16}
T5 = {"vocab_size": 30, "d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2}
# The model, PEFT's task, and the targets on both sides.
CASES = {
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2)), "CAUSAL_LM", None),
    "gpt2_all": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**GPT2)), "CAUSAL_LM", "all-linear"),
    "llama": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL)), "CAUSAL_LM", None),
    "llama_head": (
        lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SMALL)),
        "CAUSAL_LM",
        ["gate_proj", "lm_head"],
    ),
    "bert": (lambda: hf.BertForSequenceClassification(hf.BertConfig(**SMALL)), "SEQ_CLS", None),
    "roberta": (
        lambda: hf.RobertaForSequenceClassification(hf.RobertaConfig(**SMALL, pad_token_id=0)),
        "SEQ_CLS",
        ["key", "intermediate.dense"],
    ),
    "distilbert": (
        lambda: hf.DistilBertForSequenceClassification(
            hf.DistilBertConfig(vocab_size=30, dim=16, n_layers=1, n_heads=2, hidden_dim=24)
        ),
        "SEQ_CLS",
        ["q_lin", "v_lin"],
    ),
    "t5": (lambda: hf.T5ForConditionalGeneration(hf.T5Config(**T5)), "SEQ_2_SEQ_LM", None),
    "vit": (
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**SMALL, image_size=8, patch_size=4)),
        None,
        ["q_proj", "v_proj"],
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def prepare(case, folder):
    """Saves the base model. Returns it, a batch, and PEFT's options."""
    make, task, targets = CASES[case]
    base = perturbed(make())
    base.save_pretrained(folder)
    fields = {"input": torch.randn(2, 3, 8, 8)} if case == "vit" else padded_ids(30)
    if case == "t5":
        fields["decoder_input"] = torch.randint(30, (3, 4))
    options = {"r": 3, "lora_alpha": 5, "task_type": task, "target_modules": targets}
    return base, fields, options | ({"modules_to_save": ["classifier"]} if case == "vit" else {})


def compare(tk, ours, theirs, fields, folder):
    """Each side saves its gradients in place of its weights, which gives them the same names."""
    output = run_theirs(theirs.eval(), fields)[0]
    assert_close(our_output(tk, ours, fields), output, "the output")
    merged = tk.clone(ours)
    tk.merge_lora(merged)
    tk.save_model(merged, folder / "merged")
    back = type(theirs.get_base_model()).from_pretrained(folder / "merged")
    assert_close(run_theirs(back, fields)[0], output, "the output after merging")

    direction = torch.randn_like(output)
    (output * direction).sum().backward()
    pretrained.backward_from_direction(tk, ours, fields, direction)
    trained = {}
    for weight in pretrained.parameters_of(tk, ours).values():
        if tk.grad(weight).generation:
            trained[weight["slot"]] = tk.numel(weight)
            tk.assign(weight, tk.grad(weight))
    assert sum(trained.values()) == theirs.get_nb_trainable_parameters()[0]
    for weight in theirs.parameters():
        weight.data = weight if weight.grad is None else weight.grad
    tk.save_model(ours, folder / "ours")
    found = load_file(folder / "ours" / "adapter_model.safetensors")
    expected = peft.get_peft_model_state_dict(theirs, save_embedding_layers=False)
    assert found.keys() == expected.keys()
    for name, grad in expected.items():
        assert_close(found[name], grad, f"the gradient of {name}")


@pytest.mark.parametrize("case", CASES)
def test_we_load_pefts_adapter(tk, tmp_path, case):
    base, fields, options = prepare(case, tmp_path / "base")
    theirs = peft.get_peft_model(base, peft.LoraConfig(**options, use_rslora=case == "llama"))
    for weight in theirs.parameters():
        weight.data += torch.randn_like(weight) * 0.2 * weight.requires_grad
    theirs.save_pretrained(tmp_path / "adapter")
    ours = tk.from_pretrained(tmp_path / "base").model
    tk.load_lora(ours, tmp_path / "adapter")
    compare(tk, ours, theirs, fields, tmp_path)


def shaken(tk, model):
    for name, weight in pretrained.parameters_of(tk, model).items():
        if "lora_" in name or "classifier" in name:
            tk.assign(weight, tk.tensor(torch.randn_like(tk.torch(weight)) * 0.2))
    return model


@pytest.mark.parametrize("case", CASES)
def test_peft_loads_our_adapter(tk, tmp_path, case):
    base, fields, options = prepare(case, tmp_path / "base")
    targets = options["target_modules"]
    named = {"targets": ",".join(targets) if isinstance(targets, list) else targets}
    ours = tk.from_pretrained(tmp_path / "base").model
    tk.add_lora(ours, rank=3, alpha=5, dropout=0.1, **(named if targets else {}))
    tk.save_model(shaken(tk, ours), tmp_path / "adapter")
    config = peft.LoraConfig.from_pretrained(tmp_path / "adapter")
    assert (config.base_model_name_or_path, config.lora_dropout) == (str(tmp_path / "base"), 0.1)
    fresh = type(base).from_pretrained(tmp_path / "base")
    theirs = peft.PeftModel.from_pretrained(fresh, tmp_path / "adapter", is_trainable=True)
    as_peft_would = peft.get_peft_model(base, peft.LoraConfig(**options))
    assert theirs.targeted_module_names == as_peft_would.targeted_module_names
    compare(tk, ours, theirs, fields, tmp_path)


def test_layers_that_the_checkpoint_lacks_are_in_the_adapter(tk, tmp_path):
    perturbed(hf.BertForMaskedLM(hf.BertConfig(**SMALL))).save_pretrained(tmp_path / "base")
    ours = tk.from_pretrained(tmp_path / "base", head=lib.TK_HEAD_SEQUENCE_CLASSIFICATION).model
    tk.add_lora(ours, trained="embeddings.LayerNorm")
    tk.save_model(shaken(tk, ours), tmp_path / "adapter")
    theirs = peft.AutoPeftModelForSequenceClassification.from_pretrained(
        tmp_path / "adapter", is_trainable=True
    )
    assert "bert.pooler.dense" in theirs.peft_config["default"].modules_to_save
    compare(tk, ours, theirs, padded_ids(30), tmp_path)


def test_export_and_generation(tk, tmp_path):
    base, fields, _ = prepare("gpt2", tmp_path / "base")
    ours = tk.from_pretrained(tmp_path / "base").model
    tk.add_lora(ours, alpha=64, targets="all-linear")
    tk.save_model(shaken(tk, ours), tmp_path / "adapter")
    theirs = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    pretrained.check_onnx(tk, ours, theirs, fields, tmp_path / "model.onnx", run_theirs)
    prompt = fields["input"][:1, :4]
    continuation = ffi.new("tk_tensor *")
    tk.generate(ours, [tk.tensor(prompt[0])], 1, continuation, max_new_tokens=8)
    expected = theirs.generate(input_ids=prompt, max_new_tokens=8, do_sample=False)
    assert tk.torch(continuation[0]).tolist() == expected[0, 4:].tolist()


def test_what_we_lack_fails_by_name(tk, tmp_path):
    base, fields, _ = prepare("gpt2", tmp_path / "base")
    ours = tk.from_pretrained(tmp_path / "base").model
    before = our_output(tk, ours, fields)
    config = peft.LoraConfig(target_modules=["c_attn", "wpe"])
    peft.get_peft_model(base, config).save_pretrained(tmp_path / "adapter")
    with pytest.raises(RuntimeError, match=r"transformer\.wpe\.lora_embedding_A"):
        tk.load_lora(ours, tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_config.json"
    saved = json.loads(path.read_text())
    for key, value in {
        "use_dora": True,
        "bias": "all",
        "rank_pattern": {"c_attn": 2},
        "init_lora_weights": "pissa",
        "peft_type": "IA3",
        "from_the_future": 1,
        "r": 2.5,
        "lora_alpha": "8",
    }.items():
        path.write_text(json.dumps(saved | {key: value}))
        with pytest.raises(RuntimeError, match=f'"{key}"'):
            tk.load_lora(ours, tmp_path / "adapter")
    assert torch.equal(our_output(tk, ours, fields), before)
