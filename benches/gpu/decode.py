"""Times greedy decoding at batch 1 beside `transformers`, at Llama 3.2 1B's sizes, with random weights."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers
import wavetile
from timing import seconds

sys.path.append(str(Path(__file__).parents[2] / "examples/models"))
import llama  # noqa: E402

PROMPT, TOKENS, RUNS = 128, 64, 3
CONFIG = transformers.LlamaConfig(
    vocab_size=128256, hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, num_attention_heads=32,
    num_key_value_heads=8, tie_word_embeddings=True,
)  # fmt: skip


def per_token(start: Callable[[], Callable[[int], None]]) -> float:
    """`start` takes in the prompt, and gives what decodes the token at a position."""
    times = []
    for _ in range(RUNS):
        step = start()
        step(PROMPT)
        torch.cuda.synchronize()
        begun = time.perf_counter()
        for position in range(PROMPT + 1, PROMPT + TOKENS):
            step(position)
        torch.cuda.synchronize()
        times.append((time.perf_counter() - begun) / (TOKENS - 1))
    # The first run of `transformers` plans its attention for each length.
    return min(times)


def main(folder: str) -> None:
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16).eval()
    model.save_pretrained(folder)
    weights, prompt = wavetile.Params(folder), torch.randint(CONFIG.vocab_size, (PROMPT,), device="cuda")
    shape = (CONFIG.num_hidden_layers, (PROMPT + TOKENS) // llama.PAGE, llama.PAGE, 8, 64)
    caches = [torch.zeros(shape, dtype=torch.bfloat16, device="cuda") for _ in range(2)]

    def ours() -> Callable[[int], None]:
        token, _ = llama.prefill(prompt.int(), *caches, weights)

        def step(position: int) -> None:
            nonlocal token
            token, _ = llama.decode(token, position, *caches, weights)

        return step

    def theirs() -> Callable[[int], None]:
        last = model(prompt[None], logits_to_keep=1)

        def step(_: int) -> None:
            nonlocal last
            last = model(last.logits.argmax(-1), past_key_values=last.past_key_values)

        return step

    llama.prefill(prompt[:-1].int(), *caches, weights)
    _, found = llama.decode(prompt[-1:].int(), PROMPT - 1, *caches, weights)
    cosine = torch.cosine_similarity(found, model(prompt[None], logits_to_keep=1).logits[0].float()).item()
    if not cosine > 0.998:
        sys.exit(f"the logits are wrong: their cosine is {cosine}")
    source = torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    bandwidth = 2 * source.numel() / seconds([lambda: target.copy_(source)], 2, 0.02)[0]
    floor = sum(weight.nbytes for weight in model.parameters()) / bandwidth
    own, peer = per_token(ours), per_token(theirs)
    print(f"{torch.cuda.get_device_name()}; the logits have a cosine of {cosine:.5f}")
    print(f"wavetile: {own * 1e3:.3f} ms a token")
    print(f"transformers: {peer * 1e3:.2f} ms, {peer / own:.1f} times as long")
    print(f"the weights at a copy's {bandwidth / 1e9:.0f} GB/s: {floor * 1e3:.3f} ms, {floor / own:.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode():
        main(scratch)
