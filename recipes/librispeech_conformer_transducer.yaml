# The Conformer-S transducer on LibriSpeech's 100 clean hours, for a GPU.
# First: kasr download librispeech:train-clean-100, and likewise dev-clean, test-clean and test-other.
# These settings have not been run to the end.
data:
  train: librispeech:train-clean-100
  dev: librispeech:dev-clean
  test: [librispeech:test-clean, librispeech:test-other]
  max_seconds: 25
text: {name: bpe, size: 256}
features: {name: log_mel, bands: 80}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.33, time_masks: 5, time_share: 0.05}
model: {name: conformer, size: small, attention_dropout: 0.1}
task: {name: transducer, predictor: lstm, ctc_weight: 0.3} # the paper's one LSTM layer of 320
train:
  epochs: 100
  batch_seconds: 200 # with more memory, raise this and lower accumulate
  batch_per_device: true
  precision: auto
  accumulate: 3 # on one GPU, ten minutes of audio per update, and about 650 updates per epoch
  optimizer: adamw
  learning_rate: 1.5e-3
  weight_decay: 0.01
  schedule: cosine
  warmup_steps: 5000
  keep_best: 10
  prefer_average: true
  checkpoint_minutes: 30
  steps_per_execution: 10 # on JAX, the GPU never waits for the host between these
  log_steps: 50
export: [{name: tflite}]
