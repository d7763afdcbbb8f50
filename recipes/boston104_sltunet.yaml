# Glosses of continuous American Sign Language from tracked hands, sized for two CPU cores. It needs
# $KASR_DATA/boston104. With so few sentences, CTC scores help the decoder's beam search.
data: {train: "boston104:train", dev: "boston104:dev", test: "boston104:test"}
text: {name: joint_bpe, merges: null, normalize: {case: keep}}
features: {name: sign, frame_rate: 30, deltas: true, stack: 11, stride: 3}
augment:
  - {name: sign_tempo, factor: 1~0.35, pieces: 4}
  - {name: sign_affine, scale: 1~0.15, degrees: 0~8, shift: 0~6}
  - {name: sign_noise, stddev: 0.7}
model:
  name: sltunet
  width: 96
  feed_forward: 192
  encoder_layers: 2
  decoder_layers: 1
  norm: pre
  dropout: 0.2
  attention_dropout: 0.1
  relu_dropout: 0.1
  residual_dropout: 0.2
  ctc_weight: 1.0
  ctc_merge_repeats: false
decode: {beam: 8, ctc_weight: 0.5, extra_length: 0}
train:
  epochs: 200
  batch_size: 16
  learning_rate: 3e-3
  weight_decay: 0.05
  op_threads: 1
  eval_epochs: 200 # 20 dev sentences are too few to choose among checkpoints
  log_steps: 50
