"""Continues a text greedily with distilgpt2, whose 350 MB of weights are fetched once from Hugging Face.

python examples/generate.py [TEXT [TOKENS]]    # after pip install '.[hub]' tokenizers
"""

import sys
import time

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import stridewise as sw
from stridewise.nn import functional as F

MODEL = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, CONTEXT, END_OF_TEXT = 6, 12, 768, 1024, 50256


class GPT2:
    def __init__(self):
        stored = sw.load(hf_hub_download(MODEL, "model.safetensors"))
        # The compiler packs constant weights for its kernels.
        self.weights = {
            name.removeprefix("transformer."): sw.constant(stored.pop(name)) for name in [*stored]
        }

    def norm(self, x, name):
        return F.layer_norm(x, (WIDTH,), self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    @sw.compile
    def step(self, tokens, positions, cache):
        """The cache has a fixed size and the positions are a tensor, so one trace serves each new token."""
        x = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][positions]
        is_seen = sw.arange(cache.shape[-2]) <= positions[:, None]
        for i, past in enumerate(cache):
            qkv = self.dense(self.norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn")
            qkv = qkv.reshape(len(x), 3, HEADS, -1).permute(1, 2, 0, 3)
            past[:, :, positions] = qkv[1:]
            mixed = F.scaled_dot_product_attention(qkv[0], past[0], past[1], is_seen)
            x = x + self.dense(mixed.transpose(0, 1).reshape(-1, WIDTH), f"h.{i}.attn.c_proj")
            hidden = self.dense(self.norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
            x = x + self.dense(F.gelu(hidden, approximate="tanh"), f"h.{i}.mlp.c_proj")
        logits = self.norm(x[-1:], "ln_f") @ self.weights["wte.weight"].T
        return logits.argmax(axis=-1), positions[-1:] + 1

    def generate(self, prompt, count):
        if not 0 < len(prompt) <= CONTEXT - count:
            raise ValueError(f"give a text, which with the new tokens must fit in {CONTEXT} tokens")
        cache = sw.zeros((LAYERS, 2, HEADS, len(prompt) + count, WIDTH // HEADS))
        tokens, positions, found = sw.asarray(prompt), sw.arange(len(prompt)), []
        while len(found) < count and found[-1:] != [END_OF_TEXT]:
            tokens, positions = self.step(tokens, positions, cache)
            found.append(tokens.item())
        return found


def main(text="The history of the printing press begins", count=64):
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    if not hasattr(tokenizer, "encode"):  # from version 1.0 on
        tokenizer = tokenizer.compile()
    model, prompt = GPT2(), list(tokenizer.encode(text).ids)
    for run in ("first run, with compiling", "second run"):
        start = time.perf_counter()
        found = model.generate(prompt, int(count))
        print(f"{run}: {len(found)} tokens in {time.perf_counter() - start:.2f} s")
    print(text + tokenizer.decode(found))
    return prompt, found


if __name__ == "__main__":
    main(*sys.argv[1:])
