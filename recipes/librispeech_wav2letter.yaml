# Wav2Letter at full size on LibriSpeech's 100 clean hours, for a GPU. First: kasr download
# librispeech:train-clean-100 and likewise dev-clean, test-clean and test-other. It has not been run to the end.
data:
  train: librispeech:train-clean-100
  dev: librispeech:dev-clean
  test: [librispeech:test-clean, librispeech:test-other]
  max_seconds: 25
text: {name: char, alphabet: " abcdefghijklmnopqrstuvwxyz'"}
features: {name: pcen, normalize: utterance_pooled}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.15, time_masks: 5, time_share: 0.03}
model: {name: wav2letter}
train:
  epochs: 100
  batch_seconds: 120
  batch_per_device: true
  precision: auto
  learning_rate: 3e-4
  warmup_steps: 2000
  checkpoint_steps: null
  prefer_average: true
  checkpoint_minutes: 30
  steps_per_execution: 10 # on JAX, the GPU never waits for the host between these
  log_steps: 50
export: [{name: tflite}]
