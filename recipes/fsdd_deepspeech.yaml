# A narrow DeepSpeech on spoken digits, sized for two CPU cores. First: kasr download fsdd
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
  cache: memory
text: {name: char}
features: {name: mfcc, sample_rate: 8000}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: spec_augment, frequency_masks: 1, frequency_share: 0.15, time_masks: 1, time_share: 0.1}
model: {name: deepspeech, width: 192, dropout: 0.1}
train:
  epochs: 40
  batch_size: 32
  learning_rate: 3e-3
  warmup_steps: 100
  eval_epochs: 4
  eval_samples: 1
  log_steps: 50
  op_threads: 1
