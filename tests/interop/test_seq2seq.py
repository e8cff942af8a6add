"""Llama, T5 and BART against tiny random models of `transformers`."""

import json

import pytest
import torch
from binding import to_c
from pretrained import (
    assert_close,
    batch_of,
    check_model,
    onnxruntime,
    our_output,
    padded_ids,
    perturbed,
    run_theirs,
    transformers,
    with_next_tokens,
)
from safetensors.torch import load_file, save_file

VOCABULARY = 40


def llama(kind="ForCausalLM", **changes):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes.update(num_attention_heads=4, vocab_size=VOCABULARY, initializer_range=0.2)
    return getattr(transformers, f"Llama{kind}")(transformers.LlamaConfig(**sizes | changes))


def t5(kind="ForConditionalGeneration", **changes):
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3}
    sizes.update(relative_attention_num_buckets=8, relative_attention_max_distance=7)
    sizes.update(vocab_size=VOCABULARY, decoder_start_token_id=3)
    return getattr(transformers, f"T5{kind}")(transformers.T5Config(**sizes | changes))


def bart(kind="ForConditionalGeneration", **changes):
    sizes = {"d_model": 16, "max_position_embeddings": 12, "vocab_size": VOCABULARY}
    sizes.update(encoder_layers=1, encoder_attention_heads=2, encoder_ffn_dim=24, init_std=0.2)
    sizes.update(decoder_layers=2, decoder_attention_heads=4, decoder_ffn_dim=20)
    return getattr(transformers, f"Bart{kind}")(transformers.BartConfig(**sizes | changes))


def pairs(field="target"):
    """Padded sources with padded targets, or with the decoder's input and its mask."""
    target = padded_ids(VOCABULARY, (4, 8, 1), padding=-100 if field == "target" else 0)
    fields = {**padded_ids(VOCABULARY), field: target["input"]}
    if field != "target":
        fields["decoder_attention_mask"] = target["attention_mask"]
    return fields


def saved(model, folder, remove=(), **changes):
    """Saves a model, and then changes its config.json."""
    perturbed(model).save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in remove} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def check_folder(tk, kind, folder, fields):
    theirs = kind.from_pretrained(folder)
    ours = tk.from_pretrained(folder).model
    assert_close(our_output(tk, ours, fields), run_theirs(theirs, fields)[0], "the output")
    return ours


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"num_key_value_heads": 2, "head_dim": 6, "tie_word_embeddings": True, "pad_token_id": 5},
        {"num_key_value_heads": 1, "attention_bias": True, "rope_theta": 30.0},
        {"mlp_bias": True, "hidden_act": "gelu", "rms_norm_eps": 0.01, "pad_token_id": -1},
    ],
    ids=["plain", "grouped", "attention_bias", "mlp_bias"],
)
def test_llama(tk, changes):
    check_model(tk, llama(**changes), with_next_tokens(padded_ids(VOCABULARY)))


def test_llama_without_a_head(tk):
    check_model(tk, llama("Model"), padded_ids(VOCABULARY))


@pytest.mark.parametrize("make", [llama, t5, bart])
def test_padding_on_the_left(tk, tmp_path, make):
    theirs = make()
    fields = padded_ids(VOCABULARY) if make is llama else pairs("decoder_input")
    fields = {name: x.flip(1) for name, x in fields.items()}
    ours = tk.from_pretrained(saved(theirs, tmp_path)).model
    is_real = fields.get("decoder_attention_mask", fields["attention_mask"]) == 1
    expected = run_theirs(theirs, fields)[0]
    assert_close(our_output(tk, ours, fields)[is_real], expected[is_real], "the output")


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"rope_theta": 30, "rope_scaling": None},
        {"rope_theta": 30, "rope_scaling": {"type": "default"}},
        {"rope_theta": 30, "rope_parameters": {"rope_type": "default", "rope_theta": 5.0}},
    ],
)
def test_the_rotary_base_in_each_form(tk, tmp_path, keys):
    saved(llama(), tmp_path, remove=["rope_parameters"], **keys)
    check_folder(tk, transformers.LlamaForCausalLM, tmp_path, padded_ids(VOCABULARY))


@pytest.mark.parametrize(
    ("make", "keys", "words"),
    [
        (llama, {"rope_scaling": {"factor": 8.0, "rope_type": "llama3"}}, "rope_scaling.*llama3"),
        (llama, {"rope_scaling": {"factor": 2.0, "type": "linear"}}, "rope_scaling.*linear"),
        (llama, {"rope_parameters": {"rope_type": "yarn"}}, "rope_parameters.*yarn"),
        (llama, {"rope_scaling": 2}, "rope_scaling"),
        (t5, {"feed_forward_proj": "gated-mish"}, "feed_forward_proj.*gated-mish"),
        (t5, {"relative_attention_max_distance": 4}, "relative_attention_max_distance"),
        (bart, {"tie_word_embeddings": False}, "tie_word_embeddings"),
    ],
)
def test_what_is_not_implemented_fails_by_name(tk, tmp_path, make, keys, words):
    with pytest.raises(RuntimeError, match=words):
        tk.from_pretrained(saved(make(), tmp_path, **keys))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1},
        {"feed_forward_proj": "gated-silu", "pad_token_id": 2, "layer_norm_epsilon": 0.01},
    ],
    ids=["relu", "gated-gelu", "gated-silu"],
)
def test_t5(tk, changes):
    check_model(tk, t5(**changes), pairs())


@pytest.mark.parametrize("changes", [{}, {"scale_embedding": True, "activation_function": "relu"}])
def test_bart(tk, changes):
    check_model(tk, bart(**changes), pairs())


@pytest.mark.parametrize("make", [t5, bart])
def test_an_encoder_and_a_decoder_without_a_head(tk, make):
    check_model(tk, make("Model"), pairs("decoder_input"))


@pytest.mark.parametrize("has_own_head", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"tie_word_embeddings": False},
        {"tie_word_embeddings": True, "scale_decoder_outputs": False},
        {"tie_word_embeddings": False, "scale_decoder_outputs": True},
    ],
)
def test_t5_scales_and_ties_its_head_as_transformers_does(tk, tmp_path, keys, has_own_head):
    folder = saved(t5(), tmp_path / "a", ["tie_word_embeddings", "scale_decoder_outputs"], **keys)
    if has_own_head:
        weights = load_file(folder / "model.safetensors")
        weights["lm_head.weight"] = torch.randn(VOCABULARY, 16)
        save_file(weights, folder / "model.safetensors", {"format": "pt"})
    fields = pairs()
    ours = check_folder(tk, transformers.T5ForConditionalGeneration, folder, fields)
    tk.save_model(ours, tmp_path / "b")
    assert ("lm_head.weight" in load_file(tmp_path / "b/model.safetensors")) == has_own_head
    back = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path / "b")
    assert_close(our_output(tk, ours, fields), run_theirs(back, fields)[0], "the saved model")


@pytest.mark.parametrize(
    "keys", [{"feed_forward_proj": "gelu", "is_gated_act": True}, {"dense_act_fn": "gelu"}]
)
def test_t5_prefers_the_keys_that_spell_out_its_feed_forward(tk, tmp_path, keys):
    saved(t5(feed_forward_proj="gated-gelu"), tmp_path, ["dense_act_fn", "is_gated_act"], **keys)
    check_folder(tk, transformers.T5ForConditionalGeneration, tmp_path, pairs())


@pytest.mark.parametrize(
    ("buckets", "farthest"), [(32, 128), (64, 256), (32, 64), (18, 100), (20, 160), (5, 9)]
)
def test_t5_has_the_same_bucket_at_every_distance(tk, buckets, farthest):
    sizes = "vocab_size=2,d_model=2,d_kv=1,d_ff=1,num_layers=1,num_heads=1"
    sizes += f",relative_attention_num_buckets={buckets},relative_attention_max_distance={farthest}"
    model = tk.from_pretrained("t5", from_scratch=True, config_overrides=sizes).model
    tables = [tk.child(model, f"{stack}.relative_bias") for stack in ("encoder", "decoder")]
    for table in tables:
        tk.assign(tk.weight(table, "weight"), tk.tensor(torch.arange(buckets).float()[:, None]))
        tk.set_observed(table, True)
    ids = torch.zeros(1, farthest + 20, dtype=torch.long)
    our_output(tk, model, {"input": ids, "decoder_input": ids})
    places = torch.arange(ids.shape[1])
    bucket_of = transformers.models.t5.modeling_t5.T5Attention._relative_position_bucket
    for table, both_ways in zip(tables, (True, False), strict=True):
        expected = bucket_of(places - places[:, None], both_ways, buckets, farthest)
        assert torch.equal(tk.torch(tk.observed_output(table)).squeeze().long(), expected)


@pytest.mark.parametrize(
    "theirs",
    [
        lambda: llama(hidden_size=64, intermediate_size=96, pad_token_id=2),
        lambda: t5(
            d_model=64,
            d_ff=200,
            initializer_factor=0.5,
            feed_forward_proj="gated-gelu",
            relative_attention_num_buckets=200,
            relative_attention_max_distance=400,
        ),
        lambda: bart(d_model=64),
    ],
    ids=["llama", "t5", "bart"],
)
def test_new_weights_are_spread_as_in_transformers(tk, tmp_path, theirs):
    theirs().save_pretrained(tmp_path / "a")
    tk.save_model(tk.from_pretrained(tmp_path / "a", from_scratch=True).model, tmp_path / "b")
    expected, found = (load_file(tmp_path / side / "model.safetensors") for side in "ab")
    assert found.keys() == expected.keys()
    for name, weight in expected.items():
        if weight.std() == 0:
            assert torch.equal(found[name], weight), name
        else:
            assert 0.85 < found[name].std() / weight.std() < 1.15, name
            assert torch.equal(found[name].any(1), weight.any(1)), name  # the padding's row


def moments(outputs):
    return torch.stack([outputs.mean(0), outputs.std(0)]).detach()


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (llama, {"attention_dropout": 0.5}),
        (t5, {"dropout_rate": 0.3, "num_layers": 1}),
        (bart, {"dropout": 0.3}),
        (bart, {"dropout": 0.0, "attention_dropout": 0.5}),
        (bart, {"dropout": 0.0, "activation_dropout": 0.5}),
        (bart, {"dropout": 0.0, "encoder_layerdrop": 1.0}),
        (bart, {"dropout": 0.0, "decoder_layerdrop": 1.0}),
    ],
)
def test_dropout_has_the_same_effect(tk, tmp_path, make, changes):
    """Many copies of one sample give each output a mean and a deviation."""
    theirs = make("Model", **changes)
    ours = tk.from_pretrained(saved(theirs, tmp_path)).model
    names = ["input"] if make is llama else ["input", "decoder_input"]
    fields = {name: torch.randint(4, VOCABULARY, (1, 2)).repeat(6000, 1) for name in names}
    tk.set_training(ours, True)
    with torch.no_grad():
        unchanged = moments(run_theirs(theirs, fields)[0])
        expected = moments(run_theirs(theirs.train(), fields)[0])
    error = (moments(our_output(tk, ours, fields)) - expected).norm()
    assert error < 0.05 * (unchanged - expected).norm()


@pytest.mark.parametrize("make", [llama, t5, bart])
def test_an_export_takes_other_lengths(tk, tmp_path, make):
    def fields_of(source, target):
        fields = padded_ids(VOCABULARY, (source, 2))
        decoder_input = torch.randint(VOCABULARY, (2, target))
        return fields if make is llama else {**fields, "decoder_input": decoder_input}

    theirs = make()
    ours = tk.from_pretrained(saved(theirs, tmp_path)).model
    sample = fields_of(10, 9)
    names = [(to_c(name), to_c("target" if "decoder" in name else "source")) for name in sample]
    axes = [{"input": name, "axis": 1, "name": label} for name, label in names]
    tk.export_onnx(ours, batch_of(tk, sample), tmp_path / "a.onnx", outputs="output", axes=axes)
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    fields = fields_of(4, 6) if make is t5 else fields_of(12, 11)  # T5's buckets are a table
    (output,) = session.run(["output"], {name: x.numpy() for name, x in fields.items()})
    assert_close(torch.from_numpy(output), run_theirs(theirs, fields)[0], "the output")
