# One forward GRU on digit strings joined from FSDD, sized for a CPU. First: kasr download fsdd
data:
  train: fsdd_strings:train
  dev: fsdd_strings:dev
  test: fsdd_strings:test
  cache: memory
text: {name: word} # a token for each digit, so the WER is the digit error rate
features: {name: psf_mfcc, sample_rate: 8000, hop_ms: 20}
augment:
  - {name: speed, factor: 1~0.12}
  - {name: spec_augment, frequency_masks: 1, frequency_share: 0.15, time_masks: 3, time_share: 0.05}
model: {name: gru_ctc, width: 64, l2: 1e-4, dropout: 0.1}
train:
  epochs: 20
  batch_seconds: 60
  optimizer: adam
  learning_rate: 1e-2
  warmup_steps: 50
  clip_norm: 1
  eval_epochs: 2
  eval_samples: 1
  log_steps: 50
  op_threads: 1
