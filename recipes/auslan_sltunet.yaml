# 95 Auslan signs from a pair of sensor gloves, sized for two CPU cores. It needs $KASR_DATA/auslan.
data: {train: "auslan:train", dev: "auslan:dev", test: "auslan:test"}
text: {name: joint_bpe, merges: null, normalize: {case: keep}}
features: {name: sign, frame_rate: 100, deltas: true, stack: 6, stride: 4}
augment:
  - {name: sign_tempo, factor: 1~0.25, pieces: 2}
  - {name: sign_noise, stddev: 0, offset: 0.02}
model:
  name: sltunet
  width: 96
  feed_forward: 192
  encoder_layers: 2
  decoder_layers: 1
  norm: pre
  dropout: 0.1
  attention_dropout: 0.0
  relu_dropout: 0.0
  residual_dropout: 0.1
decode: {extra_length: 0}
train:
  epochs: 30
  batch_size: 32
  learning_rate: 3e-3
  op_threads: 1
  eval_epochs: 3
  log_steps: 50
