# A small Conformer transducer on AN4, from scratch, sized for two CPU cores. First: kasr download an4
data:
  train: an4:train
  dev: an4:dev
  test: an4:test
  cache: memory
text: {name: word}
features: {name: log_mel, bands: 40}
augment:
  - {name: speed, factor: 1~0.15}
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.2, time_masks: 4, time_share: 0.04}
model:
  name: conformer
  width: 96
  heads: 4
  blocks: 3
  kernel: 15
  subsampling: 6 # word tokens need few output frames
  subsampling_channels: 32
  dropout: 0.15
task:
  name: transducer
  durations: [1] # a token a frame, so that the predictor need not count the words that it repeats
  predictor_width: 64
  joint_width: 128
  dropout: 0.2
  ctc_weight: 1.0
train:
  epochs: 58
  batch_seconds: 22 # on so little data, many small steps beat a few large ones
  learning_rate: 3e-3
  warmup_steps: 300
  weight_decay: 0.1
  eval_epochs: 2
  eval_samples: 1
  monitor: loss # 605 dev words make the WER too noisy to rank late checkpoints by
  keep_best: 6
  prefer_average: true
  log_steps: 50
  op_threads: 1 # the operations are too small to gain from more threads
export: [{name: tflite}]
