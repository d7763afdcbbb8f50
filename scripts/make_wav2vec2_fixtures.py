"""Writes tests/wav2vec2_reference: tiny random wav2vec2 checkpoints, and what transformers makes of three clips.

pip install torch transformers    # in an environment of its own; kasr needs neither
python scripts/make_wav2vec2_fixtures.py
"""

import json
from pathlib import Path

import numpy as np
import torch
from transformers import Wav2Vec2Config, Wav2Vec2CTCTokenizer, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

OUT = Path(__file__).parent.parent / "tests" / "wav2vec2_reference"
SHARED = {
    "hidden_size": 12,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "intermediate_size": 20,
    "conv_dim": (6, 5, 5, 5, 5, 5, 7),
    "num_conv_pos_embedding_groups": 2,
}
#: The configuration, the vocabulary and the tokenizer's options: as in Meta's models, and as most fine-tuners have it.
LAYOUTS = {
    "base": ({"num_conv_pos_embeddings": 8}, ["<pad>", "<s>", "</s>", "<unk>", "|", "B", "A", "'", "C"], {}),
    "large": (
        {
            "num_conv_pos_embeddings": 5,
            "feat_extract_norm": "layer",
            "conv_bias": True,
            "do_stable_layer_norm": True,
            "layer_norm_eps": 1e-3,
        },
        ["a", "b", "|", "c", "ü", "[UNK]", "[PAD]"],
        {"unk_token": "[UNK]", "pad_token": "[PAD]"},
    ),
}


def clips() -> list[np.ndarray]:
    """Exactly one window, an ordinary clip with an offset, and one so quiet that the epsilon matters."""
    rng = np.random.default_rng(0)
    shapes = ((400, 0.0, 0.1), (6001, 0.05, 0.2), (1500, 0.0, 3e-4))
    return [rng.normal(mean, deviation, size).astype(np.float32) for size, mean, deviation in shapes]


def write(name: str, layout: dict, vocabulary: list[str], special: dict) -> None:
    folder = OUT / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(vocabulary)}))
    tokenizer, extractor = Wav2Vec2CTCTokenizer(folder / "vocab.json", **special), Wav2Vec2FeatureExtractor()
    torch.manual_seed(0)
    config = Wav2Vec2Config(**SHARED, **layout, vocab_size=len(tokenizer), pad_token_id=tokenizer.pad_token_id)
    model = Wav2Vec2ForCTC(config).eval()
    with torch.no_grad():
        for weight in model.parameters():  # Zero biases and unit scales would hide mistakes.
            weight += 0.25 * torch.randn_like(weight)
        expected = {}
        for index, clip in enumerate(clips()):
            inputs = extractor(clip, sampling_rate=16000, return_tensors="pt").input_values
            expected |= {f"samples_{index}": clip, f"logits_{index}": model(inputs).logits[0].numpy()}
    for part in (model, tokenizer, extractor):
        part.save_pretrained(folder)
    np.savez(folder / "expected.npz", **expected)


if __name__ == "__main__":
    for name, parts in LAYOUTS.items():
        write(name, *parts)
