data:
  train:
  - ../tones/tones.csv
  dev:
  - ../tones/tones.csv
  test:
  - ../tones/tones.csv
  report: []
  dev_share: 0.1
  limit:
    train: null
    dev: null
    test: null
    report: null
  min_seconds: 0.0
  max_seconds: null
  max_characters: null
  max_bad_share: 0.1
  cache: none
  cache_dir: null
text:
  name: bpe
  normalize:
    form: NFC
    case: lower
    punctuation: remove
  size: 8
features:
  name: log_mel
  sample_rate: 16000
  normalize: global
  bands: 8
  window_ms: 25.0
  hop_ms: 10.0
  min_hz: 20.0
  max_hz: null
augment:
- name: speed
  p: 1.0
  factor: 1.0~0.1
- name: spec_augment
  p: 1.0
  frequency_masks: 2
  frequency_share: 0.33
  time_masks: 10
  time_share: 0.05
model:
  name: conformer
  size: small
  width: 4
  heads: 1
  blocks: 1
  feed_forward_factor: 1
  convolution: true
  kernel: 3
  subsampling: 4
  subsampling_channels: null
  dropout: 0.1
decode:
  beam: 1
  lm: null
train:
  epochs: null
  max_steps: 4
  seed: 0
  devices: auto
  precision: float32
  steps_per_execution: 1
  batch_seconds: null
  batch_size: 2
  order: shuffled
  accumulate: 1
  optimizer: adamw
  learning_rate: 0.001
  schedule: cosine
  warmup_steps: 2
  weight_decay: null
  beta1: 0.9
  beta2: 0.98
  epsilon: 1.0e-08
  momentum: 0.0
  clip_norm: 5.0
  eval_steps: null
  eval_epochs: 1
  eval_first: false
  eval_samples: 2
  monitor: wer
  min_gain: 0.0
  plateau:
    patience: 3
    factor: 0.5
    min_factor: 0.001
    reload_best: false
  early_stopping:
    patience: 10
  checkpoint_steps: 500
  checkpoint_epochs: null
  checkpoint_minutes: null
  keep_last: 1
  keep_best: 1
  average: none
  log_steps: 10
  tensorboard: null
export: []
