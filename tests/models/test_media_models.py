"""Real ViT, ResNet and wav2vec2 checkpoints, from files to labels and text."""

import io
import os
import tarfile
from pathlib import Path

import pytest
import torch
from binding import ROOT, ffi, shape
from PIL import Image
from pretrained import batch_of, our_output, transformers
from scipy.io import wavfile
from test_image_data import stb  # noqa: F401

PHOTOS = ROOT / os.environ.get("DATA", "../shared/data") / "photos.tar.gz"
SPEECH = Path("/usr/share/pocketsphinx/test/data/librivox")
SENTENCE = SPEECH / "sense_and_sensibility_01_austen_64kb-0880.wav"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
CLASSIFIERS = {"google/vit-base-patch16-224": "ViT", "microsoft/resnet-50": "ConvNext"}


def assert_same_logits(ours, theirs):
    assert ours.shape == theirs.shape
    error = (ours - theirs).abs().max().item()
    print(f"the logits differ by at most {error:.1e}")
    assert error < 1e-3


@pytest.fixture(autouse=True)
def _no_gradients(tk):
    tk.set_grad_enabled(False)
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_image_logits(tk, name):
    theirs = transformers.AutoModelForImageClassification.from_pretrained(name)
    images = torch.rand(1, 3, 224, 224) * 2 - 1
    ours = our_output(tk, tk.from_pretrained(name).model, {"input": images})
    assert_same_logits(ours, theirs(images).logits)


@pytest.mark.skipif(not PHOTOS.exists(), reason="DATA has no photos.tar.gz")
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_photos_get_the_same_labels(tk, stb, name):  # noqa: F811
    theirs = transformers.AutoModelForImageClassification.from_pretrained(name)
    processor = getattr(transformers, f"{CLASSIFIERS[name]}ImageProcessorPil").from_pretrained(name)
    model = tk.from_pretrained(name).model
    transform = tk.pretrained_image_transform(model, False)
    with tarfile.open(PHOTOS) as archive:
        files = [archive.extractfile(x).read() for x in archive if x.name.endswith(".JPEG")][:6]
    assert files
    for data in files:
        image = Image.open(io.BytesIO(data)).convert("RGB")
        pixels = processor(image, return_tensors="pt").pixel_values
        expected = theirs(pixels).logits
        assert_same_logits(our_output(tk, model, {"input": pixels}), expected)
        source = {"path": ffi.NULL, "data": ffi.from_buffer(data), "size": len(data)}
        own_pixels = tk.torch(tk.read_image(source, transform=transform, decoder=stb))[None]
        best = our_output(tk, model, {"input": own_pixels}).argmax().item()
        label = ffi.string(tk.label_name(model, best)).decode()
        assert label == theirs.config.id2label[expected.argmax().item()]


@pytest.mark.skipif(not SENTENCE.exists(), reason="pocketsphinx-testdata is not installed")
def test_a_sentence_gets_the_same_transcript(tk):
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(WAV2VEC2)
    processor = transformers.Wav2Vec2Processor.from_pretrained(WAV2VEC2)
    rate, sound = wavfile.read(SENTENCE)
    samples = processor(sound / 32768, sampling_rate=rate, return_tensors="pt").input_values
    expected = theirs(samples).logits
    loaded = tk.from_pretrained(WAV2VEC2)
    ours = our_output(tk, loaded.model, {"input": samples})

    wanted = tk.pretrained_audio_input(loaded.model)
    assert not wanted.wants_attention_mask
    source = {"path": ffi.new("char[]", bytes(SENTENCE))}
    audio = tk.read_audio(source, sample_rate=wanted.sample_rate, normalize=wanted.normalize)
    outputs = ffi.new("tk_batch *")
    tk.forward_batch(loaded.model, batch_of(tk, {"input": tk.torch(audio.samples)[None]}), outputs)
    ids = tk.reshape(tk.ctc_decode(tk.get(outputs, "output")), shape([-1]))
    text = ffi.string(tk.decode(loaded.tokenizer, ids)).decode()
    assert text == processor.tokenizer.decode(expected[0].argmax(1))
    assert text == "HE WAS NOT AN ILL DISPOSED YOUNG MAN"

    # The last blocks magnify rounding, so PyTorch's own error is the measure of what floats can do.
    exact = theirs.double()(samples.double()).logits
    our_error, their_error = ((x - exact).abs().max().item() for x in (ours, expected))
    assert our_error < 2 * their_error
    error = (ours - expected).abs().max().item()
    if error >= 1e-3:
        pytest.xfail(f"off by {error:.1e}; PyTorch is {their_error:.1e} from its own doubles")
