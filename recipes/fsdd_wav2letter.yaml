# A narrow, shallow Wav2Letter on spoken digits, sized for two CPU cores. First: kasr download fsdd
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
  cache: memory
text: {name: char}
# SOVA's gain of 0.98 flattens the spectrum of a clip that is shorter than PCEN's smoothing time.
features: {name: pcen, sample_rate: 8000, gain: 0.2, power: 0.2, normalize: utterance_pooled}
augment:
  - {name: speed, factor: 1~0.15}
  - {name: pad, p: 0.5, before_ms: 40~40, after_ms: 40~40, snr: 40~15}
  - {name: tempo, factor: 1.25~0.4}
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.1, time_masks: 2, time_share: 0.12}
model: {name: wav2letter, width: 32, groups: 2, repeats: 1, dropout: 0.05}
train:
  epochs: 33
  batch_size: 20 # clips of mixed lengths; batch norm suffers when a batch has only short ones
  learning_rate: 3e-3
  weight_decay: 0.1
  warmup_steps: 100
  eval_epochs: 3
  eval_samples: 1
  log_steps: 50
  op_threads: 1
