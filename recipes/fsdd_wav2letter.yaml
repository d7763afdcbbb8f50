# A narrow, shallow Wav2Letter on spoken digits, sized for two CPU cores. First: kasr download fsdd
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
  cache: memory
text: {name: char}
features: {name: pcen, sample_rate: 8000, normalize: utterance_pooled}
augment:
  - {name: speed, factor: 1~0.1}
model: {name: wav2letter, width: 32, groups: 2, repeats: 1, dropout: 0.05}
train:
  epochs: 24
  batch_seconds: 14
  learning_rate: 3e-3
  warmup_steps: 100
  eval_epochs: 3
  eval_samples: 1
  log_steps: 50
  op_threads: 1
