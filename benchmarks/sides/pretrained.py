"""The published models that both sides run."""

WAV2VEC2, PARAKEET = "facebook/wav2vec2-base-960h", "nvidia/parakeet-tdt-0.6b-v3"
