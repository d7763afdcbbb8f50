# DeepSpeech at full size on LibriSpeech's 100 clean hours, for a GPU. First: kasr download
# librispeech:train-clean-100 and likewise dev-clean, test-clean and test-other. It has not been run to the end.
data:
  train: librispeech:train-clean-100
  dev: librispeech:dev-clean
  test: [librispeech:test-clean, librispeech:test-other]
  max_seconds: 25
text: {name: char, alphabet: " abcdefghijklmnopqrstuvwxyz'"} # Coqui STT's alphabet, in the same order
features: {name: mfcc}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: spec_augment, frequency_masks: 1, frequency_share: 0.15, time_masks: 5, time_share: 0.03}
model: {name: deepspeech, dropout: 0.2}
train:
  epochs: 75
  batch_seconds: 200
  batch_per_device: true
  precision: auto
  sorted_epochs: 1
  optimizer: adam
  learning_rate: 2e-4
  beta2: 0.999
  warmup_steps: 1000
  checkpoint_steps: null
  prefer_average: true
  checkpoint_minutes: 10
  steps_per_execution: 10 # on JAX, the GPU never waits for the host between these
  log_steps: 50
export: [{name: tflite}]
