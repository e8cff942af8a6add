"""The peer of generation.c, for GPT-2: the same flags and the same output."""

import argparse
import time

import torch
import transformers

CHECKSUM_MODULUS = 99991


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model_name_or_path")
    parser.add_argument("--prompts", nargs="+")
    for name in ("batch_size", "new_tokens", "threads"):
        parser.add_argument(f"--{name}", type=int)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    name = given.model_name_or_path
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name,
        dtype=torch.float32,
        attn_implementation="sdpa",
        activation_function="gelu_pytorch_tanh",  # GPT-2's own formula, as one kernel
    )
    # The first call pages the mapped weights in and ends the imports, which is a part of loading.
    model.generate(**tokenizer("A", return_tensors="pt"), max_new_tokens=2, pad_token_id=0)

    start, tokens, checksum = time.perf_counter(), 0, 0
    for first in range(0, len(given.prompts), given.batch_size):
        prompts = given.prompts[first : first + given.batch_size]
        written = model.generate(
            **tokenizer(prompts, padding=True, return_tensors="pt"),
            min_new_tokens=given.new_tokens,
            max_new_tokens=given.new_tokens,
            do_sample=False,
            use_cache=True,
            pad_token_id=tokenizer.pad_token_id,
        )[:, -given.new_tokens :]
        print(*tokenizer.batch_decode(written), sep="\n")
        tokens += written.numel()
        for token in written.flatten().tolist():
            checksum = (31 * checksum + token) % CHECKSUM_MODULUS
    print(f"checksum={checksum} tokens_a_second={tokens / (time.perf_counter() - start):.3f}")


if __name__ == "__main__":
    main()
