"""Runs Whisper's encoder with transformers on clips padded to 30 s, in float32 and in float64.

Arguments: the model's name, the .npz file of clips, and the .npz file to write.
"""

import sys

import numpy as np
import torch
from transformers import WhisperFeatureExtractor, WhisperModel

if __name__ == "__main__":
    extractor, encoder = (
        WhisperFeatureExtractor.from_pretrained(sys.argv[1]),
        WhisperModel.from_pretrained(sys.argv[1]).encoder,
    )
    features = extractor(list(np.load(sys.argv[2])["clips"]), sampling_rate=16000, return_tensors="pt").input_features
    with torch.inference_mode():
        single = encoder.float()(features).last_hidden_state.numpy()
        double = encoder.double()(features.double()).last_hidden_state.numpy()
    np.savez(sys.argv[3], float32=single, float64=double)
