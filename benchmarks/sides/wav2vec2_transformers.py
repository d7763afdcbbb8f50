"""Transcribes clips one at a time with transformers, in float32. Arguments: the model's name, and the .npz file."""

import sys

import numpy as np
import torch
import work
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor

if __name__ == "__main__":
    processor, model = Wav2Vec2Processor.from_pretrained(sys.argv[1]), Wav2Vec2ForCTC.from_pretrained(sys.argv[1])

    @torch.inference_mode()
    def transcribe(clip: np.ndarray) -> str:
        samples = processor(clip, sampling_rate=work.RATE, return_tensors="pt").input_values
        return processor.batch_decode(model(samples).logits.argmax(-1))[0].lower()

    work.report(**work.timed_transcripts(transcribe, sys.argv[2]))
