"""Generates with our library and with transformers, from transformers' names for the options."""

import torch
from binding import ffi, lib, optional

RENAMED = {"forced_bos_token_id": "forced_first_token", "forced_eos_token_id": "forced_last_token"}
EARLY_STOPPING = {
    False: lib.TK_BEAM_STOP_GUESS,
    True: lib.TK_BEAM_STOP_AT_ONCE,
    "never": lib.TK_BEAM_STOP_NEVER,
}
FIELDS = dict(ffi.typeof("tk_generate_desc").fields)


def desc_of(options):
    desc = {}
    for key, value in options.items():
        name = RENAMED.get(key, key)
        if name == "eos_token_id":
            desc["end_tokens"] = [optional(token) for token in value]
        elif name == "early_stopping":
            desc[name] = EARLY_STOPPING[value]
        elif name == "do_sample":
            desc["greedy"] = not value
        else:
            desc[name] = optional(value) if FIELDS[name].type.cname == "tk_optional" else value
    return desc


def ours(tk, model, prompts, **options):
    given = ffi.new("tk_tensor[]", [tk.tensor(torch.tensor(prompt)) for prompt in prompts])
    written = ffi.new("tk_tensor[]", len(prompts))
    tk.generate(model, given, len(prompts), written, **desc_of(options))
    return [tk.torch(tokens).tolist() if tk.numel(tokens) else [] for tokens in written]


def theirs(model, prompts, **options):
    """Only the new tokens, up to the end token."""
    has_encoder = model.config.is_encoder_decoder
    side = "right" if has_encoder else "left"
    rows = [torch.tensor(prompt) for prompt in prompts]
    ids = torch.nn.utils.rnn.pad_sequence(rows, True, -1, side)
    output = model.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), **options)
    ends = options.get("eos_token_id", model.generation_config.eos_token_id)
    ends = ends if isinstance(ends, list) else [ends]
    new = output[:, 1 if has_encoder else ids.shape[1] :].tolist()
    return [row[: next((t for t, x in enumerate(row) if x in ends), len(row))] for row in new]
