"""Decoding and transforms beside Pillow. Differences count in levels, of which white has 255."""

import colorsys
import ctypes
import io
import itertools
import os
import struct
import subprocess
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from binding import BUILD, ROOT, ffi, lib
from PIL import Image, ImageEnhance, ImageOps

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
FILTERS = {lib.TK_FILTER_BILINEAR: Image.BILINEAR, lib.TK_FILTER_BICUBIC: Image.BICUBIC}


@pytest.fixture(scope="module")
def stb(tmp_path_factory):
    if not Path("/usr/include/stb/stb_image.h").exists():
        pytest.skip("libstb-dev is not installed")
    library = tmp_path_factory.mktemp("stb") / "decoder.so"
    source = Path(__file__).with_name("stb_decoder.c")
    command = ["cc", "-shared", "-fPIC", f"-I{ROOT}", source, BUILD / "libtrainkit.so"]
    subprocess.run([*command, "-o", library, "-lm"], check=True)
    address = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "decoder").value
    return ffi.cast("tk_image_decoder", address)


@pytest.fixture
def read(tk, stb):
    def read_bytes(data, channels=3, **transform):
        source = {"path": ffi.NULL, "data": ffi.from_buffer(data), "size": len(data)}
        return levels(
            tk, tk.read_image(source, channels=channels, transform=transform, decoder=stb)
        )

    return read_bytes


def archive(name):
    path = ROOT / os.environ.get("DATA", "../shared/data") / name
    if not path.exists():
        pytest.skip(f"DATA has no {name}")
    return tarfile.open(path)


def levels(tk, x):
    return tk.torch(x).permute(1, 2, 0).numpy() * 255


def gap(ours, image):
    theirs = np.atleast_3d(np.asarray(image, np.float32))
    return np.abs(ours - theirs).max() if ours.shape == theirs.shape else np.inf


def picture(width=61, height=47):
    noise = np.random.default_rng(0).integers(30, 226, (7, 9, 4), np.uint8)
    bands = Image.fromarray(noise).split()
    return Image.merge("RGBA", [band.resize((width, height), Image.BILINEAR) for band in bands])


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    ("kind", "modes", "options"),
    [
        ("PNG", "1 L LA P RGB RGBA", {}),
        ("PNG", "L P", {"transparency": 100}),
        ("JPEG", "L RGB CMYK", {}),
        ("JPEG", "L RGB CMYK", {"progressive": True, "subsampling": 0}),
        ("BMP", "1 L P RGB", {}),
        ("GIF", "L P", {}),
        ("TGA", "L LA P RGB RGBA", {"compression": "tga_rle"}),
        ("PPM", "1 L RGB", {}),
    ],
)
def test_decoding(read, kind, modes, options):
    for mode, channels in itertools.product(modes.split(), MODES):
        data = saved(
            picture().convert("RGBA" if "A" in mode else "RGB").convert(mode), kind, **options
        )
        expected = opened(data).convert("RGBA").convert(MODES[channels])
        assert gap(read(data, channels), expected) < (3.01 if kind == "JPEG" else 1e-3), mode


@pytest.mark.parametrize("kind", ["PNG", "PPM"])
def test_sixteen_bits(read, kind):
    values = np.random.default_rng(0).integers(0, 65536, (9, 11), np.uint16)
    assert gap(read(saved(Image.fromarray(values), kind), 1), values / 257) < 1e-4


def test_sixteen_bits_in_colour(read):
    """Pillow cannot write these."""
    values = np.random.default_rng(0).integers(0, 65536, (3, 5, 4)).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + struct.pack(">II5B", 5, 3, 16, 6, 0, 0, 0), b"IDAT" + rows, b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    assert gap(read(data, 4), values / 257) < 1e-4
    assert gap(read(data), values[..., :3] / 257) < 1e-4


def test_tiny_files_and_bmp_from_the_top(read):
    for kind in ("JPEG", "PNG", "BMP", "GIF", "TGA"):
        data = saved(picture(1, 1).convert("RGB"), kind)
        assert gap(read(data), opened(data).convert("RGB")) < 1.01
    data = saved(picture().convert("RGB"), "BMP")
    data = data[:22] + struct.pack("<i", -47) + data[26:]
    assert gap(read(data), opened(data)) < 1e-3


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_exif(read, kind):
    for orientation, endian in itertools.product(range(1, 9), "<>"):
        exif = Image.Exif()
        exif.endian = endian
        exif.update({0x10F: "a camera", 0x112: orientation})
        data = saved(picture().convert("RGB"), kind, exif=exif.tobytes())
        assert (b"II*\0" if endian == "<" else b"MM\0*") in data
        assert gap(read(data), ImageOps.exif_transpose(opened(data))) < 3.01


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF", "TGA", "PPM"])
def test_a_file_that_is_cut_short_fails(read, kind):
    data = saved(picture().convert("RGB"), kind)
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(RuntimeError, match="cannot be decoded"):
            read(data[: int(share * len(data))])


def test_the_limit_comes_before_decoding(tk, read):
    png = saved(picture(), "PNG")
    jpeg = saved(picture().convert("RGB"), "JPEG")
    for data, form in ((png, ">II"), (jpeg, ">HH")):
        sizes = (61, 47) if data is png else (47, 61)
        with pytest.raises(RuntimeError, match="15000 pixels wide and 15000 high, but the limits"):
            read(data.replace(struct.pack(form, *sizes), struct.pack(form, 15000, 15000), 1))
    assert tk.memory().peak_reserved < 1e6


@pytest.mark.parametrize("filter_", FILTERS)
def test_resize(tk, read, filter_):
    image = picture().convert("RGB")
    tensor = tk.tensor(torch.tensor(np.array(image)).permute(2, 0, 1) / 255)
    for height, width in ((1, 1), (5, 90), (47, 20), (33, 61), (100, 131)):
        options = {"size": height, "width": width, "filter": filter_}
        ours = read(saved(image, "PNG"), **options)
        assert gap(ours, image.resize((width, height), FILTERS[filter_])) < 1.2
        exact = [
            band.convert("F").resize((width, height), FILTERS[filter_]) for band in image.split()
        ]
        assert gap(ours, np.dstack(exact)) < 1e-3
        assert gap(ours, levels(tk, tk.transform_image(tensor, **options))) < 1e-3


def test_centre_crop_and_normalise(read):
    image = picture().convert("RGB")
    resized = image.resize((38, 30), Image.BILINEAR)
    for size in range(26, 31):
        left, top = round((38 - size) / 2), round((30 - size) / 2)
        ours = read(saved(image, "PNG"), shorter_side=30, size=size, crop=lib.TK_CROP_CENTER)
        assert gap(ours, resized.crop((left, top, left + size, top + size))) < 1.01
    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    ours = read(saved(image, "PNG"), mean=mean, deviation=deviation) / 255
    assert gap(ours, (np.array(image) / 255 - mean) / deviation) < 1e-5


def test_pad_crop_and_flip_give_every_choice(read):
    image = picture(12, 10).convert("RGB")
    crops = [image.crop((x, y, x + 12, y + 10)) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    choices = {each.tobytes() for crop in crops for each in (crop, ImageOps.mirror(crop))}
    data = saved(image, "PPM")
    draws = (read(data, crop=lib.TK_CROP_RANDOM, padding=1, flip=True) for _ in range(300))
    assert {draw.round().astype(np.uint8).tobytes() for draw in draws} == choices


def test_random_resized_crop(read):
    """Red and green hold each pixel's place, so an enlarged crop's corners tell its box."""
    x, y = np.meshgrid(range(32), range(24))
    image = Image.fromarray(np.dstack([x, y, np.array(picture(32, 24))[..., 0]]).astype(np.uint8))
    boxes = []
    for _ in range(400):
        ours = read(saved(image, "PPM"), size=40, crop=lib.TK_CROP_RANDOM_RESIZED)
        boxes.append([round(edge) for edge in (*ours[0, 0, :2], *ours[-1, -1, :2] + 1)])
        assert gap(ours, image.crop(boxes[-1]).resize((40, 40), Image.BILINEAR)) < 1.01
    left, top, right, bottom = np.array(boxes).T

    rng = np.random.default_rng(0)
    area, aspect = 768 * rng.uniform(0.08, 1, 9999), (4 / 3) ** rng.uniform(-1, 1, 9999)
    width, height = np.sqrt(area * aspect).round(), np.sqrt(area / aspect).round()
    fits = (width <= 32) & (height <= 24)
    for ours, theirs in ((right - left, width[fits]), (bottom - top, height[fits])):
        assert np.allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=1)
    assert np.allclose([(left + right).mean(), (top + bottom).mean()], [32, 24], atol=1.5)

    thin = picture(200, 3).convert("RGB")  # no box fits, so it takes the middle
    ours = read(saved(thin, "PPM"), size=3, width=4, crop=lib.TK_CROP_RANDOM_RESIZED)
    assert gap(ours, thin.crop((98, 0, 102, 3))) < 1e-3


def shifted_hue(image, steps):
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", [hue.point(lambda h: (h + steps) % 256), *rest]).convert("RGB")


@pytest.mark.parametrize("change", ["brightness", "contrast", "saturation", "hue"])
def test_colour_jitter_is_one_that_pillow_can_make(read, change):
    image = picture(16, 12).convert("RGB")
    if change == "hue":
        choices = [shifted_hue(image, steps) for steps in range(-103, 104)]
    else:
        enhancer = getattr(ImageEnhance, "Color" if change == "saturation" else change.title())(
            image
        )
        choices = [enhancer.enhance(factor) for factor in np.linspace(0.6, 1.4, 201)]
    choices = np.array(choices)
    draws = [read(saved(image, "PPM"), **{change: 0.4}) for _ in range(40)]
    gaps = np.array([np.abs(choices - draw).max((1, 2, 3)) for draw in draws])
    print(change, gaps.min(1).max())
    assert gaps.min(1).max() < (6 if change == "hue" else 1.6)  # Pillow keeps a hue in one byte
    assert gaps.argmin(1).min() < 30
    assert gaps.argmin(1).max() > 170


def test_hue_turns_as_in_colorsys(read):
    image = picture(16, 12).convert("RGB")
    before = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in np.array(image, float).reshape(-1, 3)])
    for _ in range(10):
        ours = read(saved(image, "PPM"), hue=0.5).reshape(-1, 3)
        turns = colorsys.rgb_to_hsv(*ours[0])[0] - before[0, 0]
        assert (
            gap(ours[..., None], [colorsys.hsv_to_rgb((h + turns) % 1, s, v) for h, s, v in before])
            < 0.01
        )


def test_photos(read):
    with archive("photos.tar.gz") as photos:
        files = [photos.extractfile(member).read() for member in photos if member.isfile()]
    assert len(files) == 29
    gaps = []
    for data in files:
        ours = read(data)
        same = Image.fromarray(ours.round().astype(np.uint8))
        resizes = [
            gap(read(data, size=224, filter=key), same.resize((224, 224), FILTERS[key]))
            for key in FILTERS
        ]
        theirs = opened(data).convert("RGB")
        # On bytes, Pillow also clips between its two passes. On floats it does not.
        exact = [band.convert("F").resize((224, 224), Image.BICUBIC) for band in same.split()]
        resizes.append(
            gap(read(data, size=224, filter=lib.TK_FILTER_BICUBIC), np.dstack(exact).clip(0, 255))
        )
        gaps.append([gap(ours, theirs), np.abs(ours - theirs).mean(), *resizes])
    worst = np.max(gaps, 0)
    print("decoding, its mean, bilinear, bicubic, on floats:", worst)
    assert (worst < [4, 0.2, 1.01, 8, 1e-3]).all()


def test_the_example_learns_cifar(stb, tmp_path):
    with archive("cifar10.tar.gz") as cifar:
        cifar.extractall(tmp_path, filter="data")
    command = [
        BUILD / "image_folder",
        "--num_train_epochs=2",
        "--threads=1",
        f"--output_dir={tmp_path}/run",
    ]
    command += [
        f"--train_dir={tmp_path}/cifar10/train",
        f"--validation_dir={tmp_path}/cifar10/test",
    ]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert float(output.split()[-1]) > 0.3


def test_the_example_tells_red_pictures_from_blue(stb, tmp_path):
    draws = np.random.default_rng(0)
    for name, channel in (("red", 0), ("blue", 2)):
        (tmp_path / "train" / name).mkdir(parents=True)
        for index in range(60):
            pixels = draws.integers(0, 160, (32, 32, 3), np.uint8)
            pixels[..., channel] += 90
            Image.fromarray(pixels).save(tmp_path / "train" / name / f"{index}.png")
    flags = [f"--train_dir={tmp_path}/train", f"--output_dir={tmp_path}/run"]
    output = subprocess.check_output([BUILD / "image_folder", *flags, "--max_steps=40"], text=True)
    assert float(output.split()[-1]) > 0.9
