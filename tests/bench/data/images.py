"""Augmented images a second from a folder of JPEGs, beside PyTorch's DataLoader with Pillow."""

import math
import random
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

BUILD = Path(__file__).resolve().parents[3] / "build"


def make_folder(width, height, count):
    """Detail at every scale, so that the files are about as large as photos of their size."""
    folder = BUILD / "bench_data" / f"images_{width}"
    rng = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"class{index % 8}" / f"{index}.jpg"
        if path.exists():
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (1, 1), "grey")
        for shrink, share in ((16, 1), (4, 0.25), (1, 0.08)):
            size = (width // shrink, height // shrink)
            noise = Image.frombytes("RGB", size, rng.bytes(3 * size[0] * size[1]))
            image = Image.blend(image.resize(size, Image.BILINEAR), noise, share)
        image.save(path, quality=95)
    return folder


def random_box(width, height):
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        aspect = (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


class Folder(torch.utils.data.Dataset):
    def __init__(self, folder, size):
        self.files = [(str(path), int(path.parent.name[5:])) for path in folder.glob("*/*.jpg")]
        self.size = size

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        path, label = self.files[index]
        with Image.open(path) as file:
            if self.size > 32:
                image = file.resize((self.size,) * 2, Image.BILINEAR, random_box(*file.size))
            else:
                left, top = random.randint(-4, 4), random.randint(-4, 4)
                image = file.crop((left, top, left + 32, top + 32))
        if random.random() < 0.5:
            image = image.transpose(Image.FLIP_LEFT_RIGHT)
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div_(255), label


def peer(folder, size, epochs):
    data = Folder(folder, size)
    loader = torch.utils.data.DataLoader(data, 32, True, num_workers=2, persistent_workers=True)
    sum(1 for _ in loader)  # warms up
    start = time.perf_counter()
    images = sum(len(labels) for _ in range(epochs) for _, labels in loader)
    return images / (time.perf_counter() - start)


def ours(folder, size, epochs):
    command = [BUILD / "bench_images", folder, str(size), str(epochs)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def main():
    torch.set_num_threads(1)
    cases = {
        "500 x 375, random resized crop to 224, flip": (make_folder(500, 375, 256), 224, 2),
        "32 x 32, pad-and-crop, flip": (make_folder(32, 32, 2048), 32, 2),
    }
    print("| JPEG folder, two workers | trainkit, images/s | PyTorch and Pillow | Ratio |")
    print("|---|---|---|---|")
    for name, case in cases.items():
        rounds = [(ours(*case), peer(*case)) for _ in range(3)]
        mine, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
        print(f"| {name} | {mine:,.0f} | {theirs:,.0f} | {mine / theirs:.2f} |")


if __name__ == "__main__":
    main()
