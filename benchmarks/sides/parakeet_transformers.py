"""Transcribes clips one at a time with transformers, in float32. Arguments: the model's name, and the .npz file."""

import sys

import numpy as np
import torch
import work
from transformers import AutoModelForTDT, AutoProcessor

if __name__ == "__main__":
    processor = AutoProcessor.from_pretrained(sys.argv[1])
    model = AutoModelForTDT.from_pretrained(sys.argv[1], dtype=torch.float32)

    @torch.inference_mode()
    def transcribe(clip: np.ndarray) -> str:
        found = model.generate(**processor(clip, sampling_rate=work.RATE), return_dict_in_generate=True)
        return processor.batch_decode(found.sequences, skip_special_tokens=True)[0]

    work.report(**work.timed_transcripts(transcribe, sys.argv[2]))
