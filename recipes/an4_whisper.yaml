# Fine-tunes the pretrained encoder of whisper-tiny on AN4, sized for two CPU cores. First: kasr download an4
data:
  train: an4:train
  dev: an4:dev
  test: an4:test
  cache: memory
text: {name: word}
features: {name: whisper_mel}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: volume, dbfs: -18~12}
  - {name: spec_augment, frequency_share: 0.15, time_masks: 2}
model:
  name: whisper
  size: tiny
  pool_after: 1 # word tokens need few output frames
init:
  from: hf:openai/whisper-tiny # 150 MB, downloaded once
  freeze: [subsampling, block_0]
train:
  epochs: 12
  batch_seconds: 12
  learning_rate: 3e-4
  layer_factors: {block_1: 0.3, block_2: 0.6, head: 10}
  warmup_steps: 300
  eval_samples: 1
  monitor: loss # 605 dev words make the WER too noisy to rank late checkpoints by
  keep_best: 4
  prefer_average: true
  build_lm: true
  log_steps: 50
