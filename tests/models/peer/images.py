"""Image classes. The transforms are those of the script, on Pillow alone."""

import json
import math
import random
from functools import partial

import numpy as np
import torch
import transformers
from common import fit, label_config, load_model, parse_flags, read_classes, read_splits
from PIL import Image, ImageOps

BILINEAR = Image.Resampling.BILINEAR


def centre_crop(image, side, share=1, resample=BILINEAR):
    shorter = int(side / share)
    width, height = (length * shorter // min(image.size) for length in image.size)
    left, top = round((width - side) / 2), round((height - side) / 2)
    return image.resize((width, height), resample).crop((left, top, left + side, top + side))


def random_crop(image, side):
    """8% to 100% of the area, between 3:4 and 4:3, and mirrored half of the time."""
    for _ in range(10):
        area = image.width * image.height * random.uniform(0.08, 1)
        aspect = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        width, height = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < width <= image.width and 0 < height <= image.height:
            left = random.randint(0, image.width - width)
            top = random.randint(0, image.height - height)
            image = image.crop((left, top, left + width, top + height))
            break
    image = image.resize((side, side), BILINEAR)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


def preprocessor_crop(settings):
    """What the model's own preprocessor does, where the script has `centre_crop` for all."""
    resample = settings.get("resample", BILINEAR)
    if "crop_pct" in settings:
        return partial(centre_crop, share=settings["crop_pct"], resample=resample)
    return lambda image, side: image.resize((side, side), resample)


def run_image_classification():
    training, task = parse_flags(
        train_dir=str,
        validation_dir=str,
        ignore_mismatched_sizes=False,
        image_size=int,
        augment=True,
        use_preprocessor=False,
        channels_last=False,
    )
    task.train_file, task.validation_file = task.train_dir, task.validation_dir
    train, validation = read_splits(training, task, read_classes)
    labels = label_config(task, [row["label"] for row in train + validation])
    model = load_model(
        transformers.AutoModelForImageClassification,
        task,
        ignore_mismatched_sizes=task.ignore_mismatched_sizes,
        **labels,
    )
    path = transformers.utils.cached_file(task.model_name_or_path, "preprocessor_config.json")
    with open(path) as file:
        settings = json.load(file)
    mean, deviation = torch.tensor(settings["image_mean"]), torch.tensor(settings["image_std"])
    side = task.image_size or settings["size"]
    plain_crop = preprocessor_crop(settings) if task.use_preprocessor else centre_crop
    layout = torch.channels_last if task.channels_last else torch.contiguous_format
    model.to(memory_format=layout)

    def collate(rows):
        images = [crop(Image.open(path).convert("RGB"), side) for path, _, crop in rows]
        pixels = (torch.from_numpy(np.stack(images)) / 255 - mean) / deviation
        targets = torch.tensor([label for _, label, _ in rows])
        pixels = pixels.permute(0, 3, 1, 2).contiguous(memory_format=layout)
        return {"pixel_values": pixels, "labels": targets}

    def encode(rows, crop):
        return [(row["path"], labels["label2id"][row["label"]], crop) for row in rows]

    train = encode(train, random_crop if task.augment else plain_crop)
    fit(model, training, train, encode(validation, plain_crop), data_collator=collate)
