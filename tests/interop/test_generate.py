"""tk_generate against transformers' generate, on tiny random models."""

import json
import random
import shutil
import subprocess

import pytest
import torch
import transformers
from binding import BUILD, Context
from generating import ours, theirs

pytestmark = pytest.mark.filterwarnings("ignore:Using the model-agnostic default")

VOCABULARY = 24
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
# Large weights, so that each choice depends on the whole text.
CONFIGS = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 32, "initializer_range": 0.4},
    "llama": {
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.4,
    },
    "t5": {
        "d_model": 16,
        "d_kv": 6,
        "d_ff": 24,
        "num_layers": 2,
        "num_heads": 2,
        "relative_attention_num_buckets": 8,
        "decoder_start_token_id": 0,
    },
    "bart": {
        "d_model": 16,
        "max_position_embeddings": 32,
        "init_std": 0.4,
        "forced_eos_token_id": None,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 24 for side in ("encoder", "decoder")},
    },
}


def auto_class(family):
    has_encoder = family in ("t5", "bart")
    return transformers.AutoModelForSeq2SeqLM if has_encoder else transformers.AutoModelForCausalLM


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives a family's model in PyTorch, and its folder."""
    models = {}

    def make(family):
        if family not in models:
            torch.manual_seed(1)
            config = transformers.AutoConfig.for_model(family, **TOKENS, **CONFIGS[family])
            model = auto_class(family).from_config(config).eval()
            if family == "t5":  # or else it only repeats its input token
                for name, weight in model.named_parameters():
                    weight.data *= 4 if name.endswith((".o.weight", ".wo.weight")) else 1
            models[family] = model, tmp_path_factory.mktemp(family)
            model.save_pretrained(models[family][1])
        return models[family]

    return make


@pytest.fixture
def tk():
    context = Context(threads=2)
    yield context
    context.destroy()


def load(tk, folder):
    return tk.from_pretrained(folder).model


def random_prompts(rng, count):
    return [rng.choices(range(3, VOCABULARY), k=rng.randint(1, 9)) for _ in range(count)]


def random_options(rng, has_encoder):
    choices = {
        "min_new_tokens": [1, 4],
        "repetition_penalty": [0.7, 1.3, 2.0],
        "no_repeat_ngram_size": [2, 3],
        "forced_eos_token_id": [1, 5],
    }
    if has_encoder:
        choices["forced_bos_token_id"] = [2, 7]
    options = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.4}
    options["max_new_tokens"] = rng.randint(5, 12)
    options["eos_token_id"] = rng.sample(range(1, VOCABULARY), rng.randint(1, 3))
    if rng.random() < 0.7:
        options["num_beams"] = rng.randint(2, 5)
        options["length_penalty"] = rng.choice([-1.0, 0.0, 0.6, 1.0, 2.0])
        options["early_stopping"] = rng.choice([False, True, "never"])
    return options


@pytest.mark.parametrize("family", CONFIGS)
def test_greedy_and_beam_search_give_the_same_tokens(tk, saved, family):
    reference, folder = saved(family)
    model = load(tk, folder)
    has_encoder = reference.config.is_encoder_decoder
    texts = set()
    for seed in range(25):
        rng = random.Random(seed)
        prompts, options = random_prompts(rng, 3), random_options(rng, has_encoder)
        if "no_repeat_ngram_size" in options and not has_encoder:  # theirs counts the padding
            expected = [theirs(reference, [prompt], **options)[0] for prompt in prompts]
        else:
            expected = theirs(reference, prompts, **options)
        written = ours(tk, model, prompts, batch_size=seed % 2 * 2, **options)
        assert written == expected, (seed, options)
        texts.update(map(tuple, written))
    assert len(texts) > 40


def assert_drawn_from(tokens, scores):
    shares = scores[0].softmax(-1).double()
    counts = torch.bincount(torch.tensor(tokens), minlength=VOCABULARY)
    deviations = (len(tokens) * shares * (1 - shares)).sqrt()
    assert (shares > 0).sum() > 1
    assert ((counts - len(tokens) * shares).abs() <= 4 * deviations + (shares > 0)).all()


def first_scores(reference, prompt, **options):
    ids = torch.tensor([prompt])
    return reference.generate(ids, output_scores=True, return_dict_in_generate=True, **options)[
        "scores"
    ][0]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {"temperature": 2.0}),
        ("gpt2", {"temperature": 3.0, "top_k": 8, "top_p": 0.6, "no_repeat_ngram_size": 1}),
        ("llama", {"top_p": 0.8, "repetition_penalty": 1.5}),
        ("t5", {"top_k": 4}),
        ("bart", {"temperature": 1.5, "top_p": 0.7}),
    ],
)
def test_draws_have_the_same_distribution(tk, saved, family, options):
    reference, folder = saved(family)
    options = {**options, "do_sample": True, "max_new_tokens": 1, "min_new_tokens": 1}
    written = ours(tk, load(tk, folder), [[5, 9]] * 1500, **options)
    assert_drawn_from([row[0] for row in written], first_scores(reference, [5, 9], **options))


def with_settings(folder, target, file="generation_config.json", **settings):
    shutil.copytree(folder, target)
    path = target / file
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))
    if file == "config.json":
        (target / "generation_config.json").unlink()
    return target


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_defaults_come_from_the_model(tk, saved, tmp_path, family, file):
    settings = {
        "num_beams": 3,
        "length_penalty": 2.0,
        "early_stopping": True,
        "min_length": 11,
        "max_length": 14,
        "no_repeat_ngram_size": 2,
        "forced_bos_token_id": 4,
        "forced_eos_token_id": 6,
    }
    folder = with_settings(saved(family)[1], tmp_path / "model", file, **settings)
    model, reference = load(tk, folder), auto_class(family).from_pretrained(folder)
    changes = {"num_beams": 1, "no_repeat_ngram_size": 0, "min_new_tokens": 0, "max_new_tokens": 5}
    for prompt in [[7], *random_prompts(random.Random(0), 2)]:
        for options in ({}, changes):
            assert ours(tk, model, [prompt], **options) == theirs(reference, [prompt], **options)


def test_a_model_may_ask_for_draws(tk, saved, tmp_path):
    reference, plain = saved("gpt2")
    settings = {"do_sample": True, "temperature": 2.5, "top_p": 0.7}
    model = load(tk, with_settings(plain, tmp_path / "model", **settings))
    one = {"max_new_tokens": 1, "min_new_tokens": 1}
    written = ours(tk, model, [[5]] * 1500, **one)
    assert_drawn_from([row[0] for row in written], first_scores(reference, [5], **one, **settings))
    for options in ({"do_sample": False}, {"num_beams": 2}):
        assert ours(tk, model, [[5]], **options) == theirs(reference, [[5]], **options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"suppress_tokens": [0]}, '"suppress_tokens" is not implemented'),
        ({"do_sample": True, "min_p": 0.1}, '"min_p" is not implemented'),
        ({"num_beams": 4, "num_beam_groups": 2}, '"num_beam_groups" is not implemented'),
        ({"num_beams": 2, "do_sample": True}, "does not go with sampling"),
        ({"num_beams": "many"}, '"num_beams" must be a number.*generation_config.json'),
        ({"num_beams": 1e30}, '"num_beams" must be a number'),
        ({"forced_eos_token_id": [1, 2]}, '"forced_eos_token_id" has 2 values'),
        ({"max_length": 2}, "max_length of 2 leaves no room"),
    ],
)
def test_settings_that_cannot_be_followed_fail_by_name(tk, saved, tmp_path, settings, message):
    reference, plain = saved("gpt2")
    model = load(tk, with_settings(plain, tmp_path / "model", **settings))
    with pytest.raises(RuntimeError, match=message):
        ours(tk, model, [[5, 6]])
    assert ours(tk, model, [[5, 6]], ignore_model_settings=True) == theirs(reference, [[5, 6]])


def test_settings_without_effect_are_passed_over(tk, saved, tmp_path):
    reference, plain = saved("gpt2")
    settings = {"min_p": 0.1, "temperature": 9, "suppress_tokens": [], "num_return_sequences": 1}
    model = load(tk, with_settings(plain, tmp_path / "model", **settings))
    assert ours(tk, model, [[5, 6]]) == theirs(reference, [[5, 6]])


def test_past_its_positions_a_causal_model_slides_and_a_decoder_stops(tk, saved):
    options = {"max_new_tokens": 40, "min_new_tokens": 40}
    reference, folder = saved("gpt2")
    text = [5, 6, 7]
    for _ in range(40):
        logits = reference(torch.tensor([text[-32:]])).logits[0, -1]
        text.append(int(logits.index_fill(0, torch.tensor(1), -torch.inf).argmax()))
    assert ours(tk, load(tk, folder), [text[:3], [8] * 20], **options)[0] == text[3:]

    reference, folder = saved("bart")
    expected = theirs(reference, [[5, 6]], max_new_tokens=32, min_new_tokens=32)
    assert ours(tk, load(tk, folder), [[5, 6]], **options) == expected
    with pytest.raises(RuntimeError, match="32 positions"):
        ours(tk, load(tk, folder), [[5] * 33])


def test_the_example_prints_the_greedy_text(tmp_path):
    untrained = transformers.GPT2Tokenizer()
    tokenizer = untrained.train_new_from_iterator(["the cat sat on the mat"], vocab_size=270)
    tokenizer.save_pretrained(tmp_path)
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=len(tokenizer), **CONFIGS["gpt2"], **ends)
    reference = transformers.GPT2LMHeadModel(config).eval()
    reference.save_pretrained(tmp_path)
    (expected,) = theirs(reference, [tokenizer.encode("the cat")], max_new_tokens=12)
    assert len(set(expected)) > 3
    flags = ["--model_name_or_path", tmp_path, "--prompt", "the cat", "--max_new_tokens", "12"]
    output = subprocess.check_output([BUILD / "generate", *flags]).decode()
    assert output == tokenizer.decode(expected).replace("\0", "\ufffd") + "\n"
