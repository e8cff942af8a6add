"""What the jobs on pretrained models start from. Each folder is made once, under FILES."""

import io
import random
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path

from jobs.job import DATA, FILES

CLASSES = 8


def once(name: str, make: Callable[..., None], *arguments: object) -> None:
    folder, draft = FILES / name, FILES / f"{name}.draft"
    if not folder.exists():
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft, *arguments)
        draft.rename(folder)


def read_archive(name: str) -> dict[Path, io.BytesIO]:
    with tarfile.open(DATA / name) as archive:
        files = {Path(it.name): archive.extractfile(it).read() for it in archive if it.isfile()}
    return {path: io.BytesIO(files[path]) for path in sorted(files)}


def import_transformers():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    transformers.set_seed(0)
    return transformers


def text_classifier(folder: Path, checkpoint: str) -> None:
    """The checkpoint's body under a new head, which is then the same for both sides."""
    transformers = import_transformers()
    body = transformers.AutoModel.from_pretrained(checkpoint, local_files_only=True)
    body.config.id2label, body.config.label2id = {0: "0", 1: "1"}, {"0": 0, "1": 1}
    model = transformers.AutoModelForSequenceClassification.from_config(body.config)
    model.base_model.load_state_dict(body.state_dict())
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint, local_files_only=True)
    tokenizer.save_pretrained(folder)


def image_classifier(folder: Path, checkpoint: str) -> None:
    transformers = import_transformers()
    transformers.AutoModelForImageClassification.from_pretrained(
        checkpoint,
        id2label={label: f"photo{label}" for label in range(CLASSES)},
        label2id={f"photo{label}": label for label in range(CLASSES)},
        ignore_mismatched_sizes=True,
        local_files_only=True,
    ).save_pretrained(folder)
    name = "preprocessor_config.json"
    source = transformers.utils.cached_file(checkpoint, name, local_files_only=True)
    shutil.copyfile(source, folder / name)


def gpt2_adapter(folder: Path, checkpoint: str) -> None:
    """New adapters of rank 8 on the queries, keys and values, which is PEFT's default."""
    import peft

    transformers = import_transformers()
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, local_files_only=True)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32, fan_in_fan_out=True)
    peft.get_peft_model(model, config).save_pretrained(folder, save_embedding_layers=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint, local_files_only=True)
    tokenizer.save_pretrained(folder)


def pictures(folder: Path, count: int) -> None:
    """JPEGs of a photograph's size. A class is random crops of one photo, so it is learnt fast."""
    from PIL import Image

    photos = [Image.open(file).convert("RGB") for file in read_archive("photos.tar.gz").values()]
    photos = [photo for photo in photos if min(photo.size) >= 320 and max(photo.size) <= 640]
    draws = random.Random(folder.name)
    for index in range(count):
        label = index % CLASSES
        width, height = photos[label].size
        left, top, right, bottom = (draws.uniform(0, 0.15) * side for side in 2 * [width, height])
        path = folder / f"photo{label}/{index:04}.jpg"
        path.parent.mkdir(exist_ok=True)
        photos[label].crop((left, top, width - right, height - bottom)).save(path, quality=90)


def utterances(folder: Path) -> None:
    """Three to seven digits from one speaker, at 16 kHz so that neither side resamples."""
    import numpy as np
    from scipy.io import wavfile
    from scipy.signal import resample_poly

    sounds = {path: wavfile.read(file)[1] for path, file in read_archive("digits.tar.gz").items()}
    draws = random.Random(0)
    for split in ("train", "test"):
        speakers = {path: path.name.split("_")[1] for path in sounds if split in path.parts}
        rows = ["audio,text\n"]
        for index in range(64):
            speaker = draws.choice(list(speakers.values()))
            spoken = [path for path in speakers if speakers[path] == speaker]
            digits = draws.sample(spoken, draws.randint(3, 7))
            samples = resample_poly(np.concatenate([sounds[path] for path in digits]) / 2, 2, 1)
            wavfile.write(folder / f"{split}{index}.wav", 16000, samples.astype(np.int16))
            rows.append(f"{split}{index}.wav,{' '.join(path.parent.name for path in digits)}\n")
        (folder / f"{split}.csv").write_text("".join(rows))
