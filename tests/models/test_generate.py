"""Real checkpoints write what they write in transformers, in float32."""

import subprocess

import pytest
import torch
import transformers
from binding import BUILD, ffi, lib
from generating import desc_of, ours, theirs

STORY = (
    "The town's only ferry was out of service for three weeks in March, after a storm tore its "
    "ramp from the quay. Pupils were taken to school by fishing boat, and the bakery ran out of "
    "flour twice. The council has now agreed to buy a second ferry, which is due next spring."
)
OPENINGS = ["The capital of France is", "Café owners in Zürich said on Monday that they", "Hi"]
CHATS = [
    f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    for question in ("What is 2 + 2?", "Write the word for cat in Japanese, and add an emoji.")
]
TASKS = ["translate English to German: The house is wonderful.", f"summarize: {STORY}"]
SEARCHES = [
    {"max_new_tokens": 24, "num_beams": 1},
    {"max_new_tokens": 16, "num_beams": 3, "repetition_penalty": 1.2},
]


@pytest.mark.parametrize(
    ("name", "texts", "searches"),
    [
        ("distilbert/distilgpt2", OPENINGS, SEARCHES),
        ("openai-community/gpt2", OPENINGS, SEARCHES),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", CHATS, SEARCHES),
        ("google-t5/t5-small", TASKS, SEARCHES),
        ("google/flan-t5-small", TASKS, SEARCHES),
        ("facebook/bart-large-cnn", [STORY, STORY[:109]], [SEARCHES[0], {}]),
    ],
)
def test_the_same_tokens_and_text(tk, name, texts, searches):
    has_encoder = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM
    reference = kind.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompts = tokenizer(texts)["input_ids"]
    loaded = tk.from_pretrained(name)
    expected = [theirs(reference, prompts, **options) for options in searches]
    assert [ours(tk, loaded.model, prompts, **options) for options in searches] == expected

    streamed = [""] * len(texts)

    @ffi.callback("_Bool(tk_context *, int, const char *, void *)")
    def on_text(_tk, prompt, text, _user):
        streamed[prompt] += ffi.string(text).decode()
        return True

    given = [ffi.new("char[]", text.encode()) for text in texts]
    written = ffi.new("const char *[]", len(texts))
    desc = {**desc_of(searches[0]), "on_text": on_text}
    lib.tk_generate_text(loaded.model, loaded.tokenizer, given, len(texts), written, [desc])
    assert [ffi.string(text).decode() for text in written] == streamed
    assert streamed == tokenizer.backend_tokenizer.decode_batch(expected[0])


def test_the_example_is_greedy():
    name, prompt = "distilbert/distilgpt2", OPENINGS[0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name)
    (expected,) = theirs(reference, [tokenizer.encode(prompt)], max_new_tokens=12)
    flags = ["--model_name_or_path", name, "--prompt", prompt, "--max_new_tokens", "12"]
    run = subprocess.run([BUILD / "generate", *flags], capture_output=True, text=True, check=True)
    assert run.stdout == tokenizer.decode(expected) + "\n"
