"""Compares the example models, tokenizers included, with `transformers` in single precision.

usage: against_transformers.py demo|generate FOLDER [OPTION OF THE EXAMPLE]...
"""

import json
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

EXAMPLE = Path(__file__).resolve().parents[2] / "target/debug/examples/models"
SENTENCES = [
    "Zürich's cafés—naïve, isn't it?",
    "北京 has 21,893,095 people (≈ 2×10⁷ °C ☃)",
    "",
    "word " * 150,
]
PROMPTS = ["Why is the sky blue?", "Write a story: it's 1984,  and Zoë's robot  \n\nwon't stop… "]
# bfloat16 logits of this size are this far apart, so `transformers` in that type could choose either.
NEAR_TIE = 0.25


def ours(*options):
    return json.loads(subprocess.check_output([EXAMPLE, *sys.argv[1:], "--json", *options]))


def demo(folder, tokenizer):
    query = "How fast is a GPU at linear algebra?"
    found = ours("--query", query, *(f"--sentence={sentence}" for sentence in SENTENCES))
    model = AutoModel.from_pretrained(folder)
    for text, tokens, vector in zip([query, *SENTENCES], found["tokens"], found["vectors"], strict=True):
        assert tokens == tokenizer(text).input_ids, text
        expected = model(torch.tensor([tokens])).last_hidden_state[0].mean(0)
        cosine = torch.cosine_similarity(expected.double(), torch.tensor(vector), 0).item()
        print(f"cosine {cosine:.7f} for {len(tokens)} tokens")
        assert cosine >= 0.9999


def generate(folder, tokenizer):
    found = ours(*(f"--prompt={prompt}" for prompt in PROMPTS))
    model = AutoModelForCausalLM.from_pretrained(folder).float()
    for text, prompt, answer in zip(PROMPTS, found["prompts"], found["answers"], strict=True):
        assert (
            prompt == tokenizer(f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n").input_ids
        ), text
        logits = model(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
        gaps = logits.max(1).values - logits[range(len(answer)), answer]
        print(f"{(gaps == 0).sum()} of {len(answer)} tokens are the likeliest; worst gap {gaps.max():.3f}")
        print(tokenizer.decode(answer))
        assert gaps.max() < NEAR_TIE


if __name__ == "__main__":
    command, folder = sys.argv[1:3]
    with torch.no_grad():
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
        {"demo": demo, "generate": generate}[command](folder, tokenizer)
