# A small Conformer on AN4, from scratch, sized for two CPU cores. First: kasr download an4
data:
  train: an4:train
  dev: an4:dev
  test: an4:test
  cache: memory
text: {name: word}
features: {name: log_mel, bands: 40, normalize: utterance}
augment:
  - {name: speed, factor: 1~0.12}
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.2, time_masks: 4, time_share: 0.05}
model: {name: conformer, width: 96, heads: 4, blocks: 4, kernel: 15, subsampling: 4, subsampling_channels: 32}
train:
  epochs: 40
  batch_seconds: 40
  learning_rate: 2e-3
  warmup_steps: 300
  weight_decay: 0.05
  eval_epochs: 2
  eval_samples: 1
