"""Tiny ViT, ResNet and wav2vec2 models, and their preprocessors, against `transformers`."""

import itertools
import json

import pytest
import torch
from binding import ffi
from PIL import Image
from pretrained import (
    assert_close,
    backward_from_loss,
    batch_of,
    check_model,
    our_output,
    perturbed,
    transformers,
)
from safetensors.torch import load_file, save_file
from scipy.io import wavfile

BLOCKS = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
}
VIT = {**BLOCKS, "image_size": 12, "patch_size": 4}
RESNET = {"embedding_size": 6, "hidden_sizes": [8, 16], "depths": [2, 1]}
WAV2VEC2 = {
    **BLOCKS,
    "conv_dim": [6, 8, 10],
    "conv_kernel": [5, 3, 2],
    "conv_stride": [3, 2, 2],
    "num_conv_pos_embeddings": 6,
    "num_conv_pos_embedding_groups": 2,
    "vocab_size": 7,
    "classifier_proj_size": 5,
}
LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
CLASSES = torch.tensor([2, 0, 1])


def build(name, **config):
    kind = getattr(transformers, name)
    return kind(kind.config_class(num_labels=3, **config))


def recordings(masked=True):
    """The second ends with the last sample of a frame, and the third one sample short of that."""
    mask = (torch.arange(150) < torch.tensor([150, 113, 88])[:, None]).long()
    return {"input": torch.randn(3, 150) * mask, **({"attention_mask": mask} if masked else {})}


@pytest.mark.parametrize(
    ("name", "config", "shape"),
    [
        ("ViTModel", VIT, (3, 12, 12)),
        ("ViTForImageClassification", VIT, (3, 12, 12)),
        (
            "ViTForImageClassification",
            {**VIT, "image_size": [9, 12], "patch_size": [4, 3], "num_channels": 1},
            (1, 9, 12),
        ),
        ("ResNetModel", {**RESNET, "layer_type": "basic"}, (3, 20, 24)),
        ("ResNetForImageClassification", RESNET, (3, 20, 24)),
        ("ResNetForImageClassification", {**RESNET, "downsample_in_bottleneck": True}, (3, 20, 24)),
        (
            "ResNetForImageClassification",
            {
                **RESNET,
                "layer_type": "basic",
                "embedding_size": 8,
                "downsample_in_first_stage": True,
            },
            (3, 33, 24),
        ),
    ],
)
def test_image_models(tk, name, config, shape):
    target = {"target": CLASSES} if "For" in name else {}
    check_model(tk, build(name, **config), {"input": torch.randn(3, *shape), **target})


@pytest.mark.parametrize(
    ("name", "config"),
    [("ViTModel", {**VIT, "pooler_output_size": 5}), ("ResNetModel", RESNET)],
)
def test_pooled_outputs(tk, tmp_path, name, config):
    theirs = perturbed(build(name, **config))
    theirs.save_pretrained(tmp_path)
    images, outputs = torch.randn(2, 3, 12, 12), ffi.new("tk_batch *")
    tk.forward_batch(tk.from_pretrained(tmp_path).model, batch_of(tk, {"input": images}), outputs)
    expected = theirs(images).pooler_output.flatten(1)
    assert_close(tk.torch(tk.get(outputs, "pooled")), expected, "pooled")


def test_resnet_in_training_mode(tk, tmp_path):
    theirs = perturbed(build("ResNetForImageClassification", **RESNET)).train()
    theirs.save_pretrained(tmp_path / "before")
    ours = tk.from_pretrained(tmp_path / "before").model
    tk.set_training(ours, True)
    images = torch.randn(4, 3, 20, 20)
    assert_close(our_output(tk, ours, {"input": images}), theirs(images).logits, "the output")
    tk.save_model(ours, tmp_path / "after")
    for name, x in type(theirs).from_pretrained(tmp_path / "after").named_buffers():
        assert_close(x, theirs.get_buffer(name), name)


@pytest.mark.parametrize(
    ("head", "config", "masked"),
    [
        ("Model", {}, True),
        ("Model", {**LARGE, "num_conv_pos_embeddings": 5, "mask_time_prob": 0.0}, False),
        ("ForCTC", {}, False),
        ("ForCTC", {**LARGE, "ctc_loss_reduction": "mean", "pad_token_id": 6}, True),
        ("ForCTC", {"ctc_zero_infinity": True, "feat_extract_activation": "relu"}, True),
        ("ForSequenceClassification", {}, False),
        ("ForSequenceClassification", {"use_weighted_layer_sum": True}, True),
        ("ForSequenceClassification", {**LARGE, "use_weighted_layer_sum": True}, True),
    ],
)
def test_wav2vec2(tk, head, config, masked):
    fields = recordings(masked)
    if head == "ForCTC":
        # With a mask, the last row has six frames, which are too few for four equal labels.
        last = [4, 4, 4, 4] if config.get("ctc_zero_infinity") else [-100] * 4
        fields["target"] = torch.tensor([[1, 2, 2, 5], [3, -100, 1, -100], last])
    elif head != "Model":
        fields["target"] = CLASSES
    check_model(tk, build(f"Wav2Vec2{head}", **{**WAV2VEC2, **config}), fields)


@pytest.mark.parametrize(
    "names",
    [
        ("weight_g", "weight_v"),
        ("parametrizations.weight.original0", "parametrizations.weight.original1"),
    ],
)
def test_both_names_of_the_positional_convolution(tk, tmp_path, names):
    theirs = perturbed(build("Wav2Vec2Model", **WAV2VEC2))
    theirs.save_pretrained(tmp_path)
    stem, path = "encoder.pos_conv_embed.conv.", tmp_path / "model.safetensors"
    weights = {k: x for k, x in load_file(path).items() if stem not in k or k.endswith("bias")}
    parts = theirs.encoder.pos_conv_embed.conv.parametrizations.weight
    weights[stem + names[0]], weights[stem + names[1]] = parts.original0.data, parts.original1.data
    save_file(weights, path)
    fields = recordings(masked=False)
    ours = our_output(tk, tk.from_pretrained(tmp_path).model, fields)
    assert_close(ours, theirs(fields["input"]).last_hidden_state, "the output")


def test_ctc_refuses_padding_on_the_left(tk, tmp_path):
    build("Wav2Vec2ForCTC", **WAV2VEC2).save_pretrained(tmp_path)
    model = tk.from_pretrained(tmp_path).model
    fields = {name: x.flip(1) for name, x in recordings().items()}
    with pytest.raises(RuntimeError, match="padding after each recording"):
        backward_from_loss(tk, model, {**fields, "target": CLASSES[:, None]})


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {}),
        ("ViT", {"size": 20, "resample": 3, "image_mean": [0.4, 0, 0.6], "image_std": 0.3}),
        ("ViT", {"size": {"height": 12, "width": 18}, "do_normalize": False}),
        ("ViT", {"size": {"shortest_edge": 16}, "rescale_factor": 1 / 127.5}),
        ("ViT", {"do_resize": False, "do_rescale": False, "image_mean": 128, "image_std": 64}),
        ("ConvNext", {}),
        ("ConvNext", {"size": 28, "image_std": [0.2, 0.3, 0.4]}),
        ("ConvNext", {"size": {"shortest_edge": 24}, "crop_pct": 0.75, "resample": 2}),
    ],
)
@pytest.mark.parametrize("is_rewritten", [False, True])
def test_image_processors(tk, tmp_path, kind, options, is_rewritten):
    """From the config as older checkpoints have it, and as transformers writes it now."""
    transformers.ViTConfig(**VIT).save_pretrained(tmp_path)
    config = {"feature_extractor_type": f"{kind}FeatureExtractor", **options}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    theirs = getattr(transformers, f"{kind}ImageProcessorPil").from_pretrained(tmp_path)
    if is_rewritten:
        theirs.save_pretrained(tmp_path)
    pixels = torch.randint(64, 192, (40, 60, 3), dtype=torch.uint8)
    expected = theirs(Image.fromarray(pixels.numpy()), return_tensors="pt").pixel_values[0]
    model = tk.from_pretrained(tmp_path, from_scratch=True).model
    transform = tk.pretrained_image_transform(model, False)
    ours = tk.transform_image(tk.tensor(pixels.permute(2, 0, 1) / 255), ffi.addressof(transform))
    # Pillow rounds to whole levels after each of its two passes.
    level = 1 / 255 / min(x for x in transform.deviation if x)
    assert tk.torch(ours).shape == expected.shape
    assert (tk.torch(ours) - expected).abs().max() < 1.2 * level


@pytest.mark.parametrize("has_tokenizer", [False, True])
def test_audio_processors(tk, tmp_path, has_tokenizer):
    transformers.Wav2Vec2Config(**WAV2VEC2).save_pretrained(tmp_path)
    theirs = transformers.Wav2Vec2FeatureExtractor(sampling_rate=8000, return_attention_mask=True)
    saved = theirs
    if has_tokenizer:
        vocabulary = {"<pad>": 0, "<s>": 1, "</s>": 2, "<unk>": 3, "|": 4, "a": 5}
        (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"))
        saved = transformers.Wav2Vec2Processor(theirs, tokenizer)
    saved.save_pretrained(tmp_path)
    wanted = tk.pretrained_audio_input(tk.from_pretrained(tmp_path, from_scratch=True).model)
    assert (wanted.sample_rate, wanted.normalize, wanted.wants_attention_mask) == (8000, True, True)

    sound = (torch.randn(500) * 0.002 + 0.1).numpy()
    wavfile.write(tmp_path / "sound.wav", 8000, sound)
    path = ffi.new("char[]", bytes(tmp_path / "sound.wav"))
    ours = tk.read_audio({"path": path}, sample_rate=8000, normalize=True)
    expected = theirs(sound, sampling_rate=8000, return_tensors="pt").input_values[0]
    assert_close(tk.torch(ours.samples), expected, "the samples")


def test_ctc_decoding_of_random_frames(tk):
    logits, lengths = torch.randn(20, 15, 3), torch.randint(0, 16, (20,))
    mask = tk.tensor((torch.arange(15) < lengths[:, None]).long())
    rows = tk.torch(tk.ctc_decode(tk.tensor(logits), blank=1, mask=mask)).tolist()
    for row, best, length in zip(rows, logits.argmax(2), lengths, strict=True):
        expected = [label for label, _ in itertools.groupby(best[:length].tolist()) if label != 1]
        assert row == expected + [-100] * (len(row) - len(expected))
