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
  - {name: pad, p: 0.6, before_ms: 200~200} # without it, the LSTM guesses the first letter at the first frame
  - {name: volume, p: 0.5, dbfs: -12~12}
  - {name: spec_augment, frequency_masks: 1, frequency_share: 0.15, time_masks: 1, time_share: 0.1}
model: {name: deepspeech, width: 128, layer_norm: true, dropout: 0.1}
train:
  epochs: 30
  batch_seconds: 12
  learning_rate: 3e-3
  warmup_steps: 100
  eval_epochs: 3
  eval_samples: 1
  log_steps: 50
  op_threads: 1
