# One forward GRU on TIDIGITS, at the spoken-digit project's settings. Put the corpus in $KASR_DATA/tidigits.
data:
  train: tidigits:train-fl # or train-non-fl, or train-all
  dev: tidigits:dev-fl
  test: tidigits:test-fl
  cache: memory
text: {name: word} # a token for each digit, so the WER is the digit error rate
features: {name: psf_mfcc, sample_rate: 20000, window_ms: 20, hop_ms: 8, normalize: none} # 400 samples, every 160
model: {name: gru_ctc, width: 64, l2: 0.01}
decode: {beam: 100}
train:
  epochs: 5000
  batch_size: 128
  optimizer: adam
  learning_rate: 5e-5
  beta2: 0.999
  schedule: constant
  warmup_steps: 0
  clip_norm: null
  eval_epochs: 5
  op_threads: 1
