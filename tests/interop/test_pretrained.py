"""Loading and saving Hugging Face's folders, with tiny GPT-2 models that transformers makes."""

import json

import pytest
import torch
import transformers
from binding import ffi, lib, to_c
from pretrained import (
    assert_close,
    check_model,
    our_output,
    padded_ids,
    perturbed,
    with_next_tokens,
)
from safetensors.torch import load_file, save_file

SMALL = {"vocab_size": 50, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}


def config_of(**options):
    return transformers.GPT2Config(**{**SMALL, "bos_token_id": 1, "eos_token_id": 1, **options})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale_attn_by_inverse_layer_idx": True, "activation_function": "gelu_fast", "n_inner": 9},
        {"scale_attn_weights": False, "tie_word_embeddings": False, "activation_function": "swish"},
    ],
)
def test_gpt2_with_its_head(tk, options):
    theirs = transformers.GPT2LMHeadModel(config_of(**options))
    check_model(tk, theirs, with_next_tokens(padded_ids(50)))


def test_gpt2_without_a_head(tk):
    check_model(tk, transformers.GPT2Model(config_of(layer_norm_epsilon=0.1)), padded_ids(50))


def assert_same_logits(tk, ours, theirs):
    fields = padded_ids(50)
    expected = theirs(fields["input"], attention_mask=fields["attention_mask"]).logits
    assert_close(our_output(tk, ours, fields), expected, "the output")


def saved_gpt2(folder, change=dict, **options):
    """`change` makes the weights that are stored from those that transformers would store."""
    theirs = perturbed(transformers.GPT2LMHeadModel(config_of(**options)))
    theirs.save_pretrained(folder)
    path = folder / "model.safetensors"
    save_file(change({name: x.clone() for name, x in load_file(path).items()}), path)
    return theirs


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_shards_of_other_types(tk, tmp_path, dtype):
    theirs = perturbed(transformers.GPT2LMHeadModel(config_of(vocab_size=2500))).to(dtype)
    theirs.save_pretrained(tmp_path, max_shard_size="4KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    ours = tk.from_pretrained(tmp_path).model
    assert_same_logits(tk, ours, theirs.float())

    tk.assign(tk.weight(ours, "norm.bias"), tk.tensor(torch.ones(16)))
    tk.save_model(ours, tmp_path)
    back = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert back.dtype == torch.float32
    assert back.transformer.ln_f.bias.eq(1).all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_half_widens_exactly(tk, tmp_path, dtype):
    halves = torch.arange(-(2**15), 2**15).short().view(dtype).reshape(-1, 16)
    saved_gpt2(tmp_path, lambda x: {**x, "transformer.wte.weight": halves}, vocab_size=4096)
    found = tk.torch(tk.weight(tk.from_pretrained(tmp_path).model, "token.weight"))
    torch.testing.assert_close(found, halves.float(), rtol=0, atol=0, equal_nan=True)


def without_prefix(weights):
    return {"h.0.attn.bias": torch.ones(1, 1, 16, 16)} | {
        name.removeprefix("transformer."): x for name, x in weights.items()
    }


def with_both_names(weights):
    return {**weights, "lm_head.weight": weights["transformer.wte.weight"].clone()}


def with_the_heads_name(weights):
    return {name.replace("transformer.wte", "lm_head"): x for name, x in weights.items()}


@pytest.mark.parametrize("change", [without_prefix, with_both_names, with_the_heads_name])
def test_other_names_load_silently_and_stay_tied(tk, tmp_path, capfd, change):
    theirs = saved_gpt2(tmp_path, change)
    ours = tk.from_pretrained(tmp_path).model
    assert capfd.readouterr().err == ""
    assert_same_logits(tk, ours, theirs)
    assert tk.parameter_count(ours) == theirs.num_parameters()


def test_a_stored_head_that_differs_is_untied(tk, tmp_path):
    saved_gpt2(tmp_path, lambda weights: {**weights, "lm_head.weight": torch.randn(50, 16)})
    ours = tk.from_pretrained(tmp_path).model
    tk.save_model(ours, tmp_path / "again")
    for folder in (tmp_path, tmp_path / "again"):
        theirs = transformers.GPT2LMHeadModel.from_pretrained(folder)
        assert_same_logits(tk, ours, theirs)
        assert tk.parameter_count(ours) == theirs.num_parameters()


def test_a_family_from_scratch_has_the_defaults_of_transformers(tk, tmp_path):
    overrides = "vocab_size=50,hidden_size=24,n_layer=1,resid_pdrop=0,initializer_range=1"
    options = {"head": lib.TK_HEAD_CAUSAL_LM, "config_overrides": overrides}
    ours = tk.from_pretrained("gpt2", from_scratch=True, **options).model
    tk.save_model(ours, tmp_path)
    assert_same_logits(tk, ours, transformers.AutoModelForCausalLM.from_pretrained(tmp_path))


def saved_classifier(folder, names):
    config = transformers.BertConfig(
        vocab_size=50,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        id2label=dict(enumerate(names)),
    )
    theirs = perturbed(transformers.BertForSequenceClassification(config))
    theirs.save_pretrained(folder)
    return theirs


def label_names(model):
    names = (lib.tk_label_name(model, i) for i in range(30000))
    return [ffi.string(name).decode() for name in names if name]


def test_label_names_come_and_go(tk, tmp_path):
    names = ["a", "a|b", 'ü "c"', "a", *map(str, range(20000))]
    saved_classifier(tmp_path, names)
    ours = tk.from_pretrained(tmp_path).model
    assert label_names(ours) == names
    with pytest.raises(RuntimeError, match="ignore_mismatched_sizes"):
        tk.from_pretrained(tmp_path, labels=3)
    fewer = tk.from_pretrained(tmp_path, labels=3, ignore_mismatched_sizes=True).model
    assert label_names(fewer) == []
    texts = [to_c(name) for name in names[:3]]
    tk.set_label_names(fewer, {"count": 3, "items": ffi.new("char *[]", texts)})
    tk.save_model(fewer, tmp_path)
    back = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert back.config.id2label == dict(enumerate(names[:3]))
    assert back.config.label2id == {name: i for i, name in enumerate(names[:3])}

    config = json.loads((tmp_path / "config.json").read_text())
    config["id2label"] = {"0": "a", "1": "b", "3": "c"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(RuntimeError, match='each id from 0 to 2; see "3"'):
        tk.from_pretrained(tmp_path)


def test_gamma_and_beta(tk, tmp_path):
    theirs = saved_classifier(tmp_path, ["no", "yes"])
    older = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
        for name, x in theirs.state_dict().items()
    }
    save_file(older, tmp_path / "model.safetensors")
    assert_same_logits(tk, tk.from_pretrained(tmp_path).model, theirs)


def test_another_tokenizer_does_not_outlive_a_save(tk, tmp_path):
    saved_classifier(tmp_path, ["no", "yes"])
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nword\n")
    (tmp_path / "again").mkdir()
    (tmp_path / "again" / "tokenizer.json").write_text("{}")
    tk.save_model(tk.from_pretrained(tmp_path).model, tmp_path / "again")
    assert tk.from_pretrained(tmp_path / "again").tokenizer
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "again")("word").input_ids[1] == 5
