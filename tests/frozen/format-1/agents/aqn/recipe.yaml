data:
  train:
  - ../fsdd
  dev:
  - ../fsdd
  test:
  - ../fsdd
lake:
  size: 4x4
  slippery: false
  speech: joined
  max_steps: 15
features:
  name: psf_mfcc
  sample_rate: 8000
  normalize: global
  window_ms: 25.0
  hop_ms: 20.0
  bands: 26
  min_hz: 0.0
  max_hz: null
  coefficients: 13
  pre_emphasis: 0.97
  lifter: 22
agent:
  name: aqn
  width: 16
  hidden: 4
  activation: relu
  discount: 0.95
  epsilon: 1.0
  final_epsilon: 0.05
  epsilon_steps: 10000
  replay_size: 30
  warmup_steps: 8
  batch_size: 4
  success_share: 0.0
  update_steps: 1
  target_steps: 25
  learning_rate: 0.00025
  final_learning_rate: 1.0e-06
  learning_rate_steps: 200000
  clip_norm: 10.0
init: null
train:
  seed: 0
  eval_steps: 2000
  dev_episodes: 2
  test_episodes: 5
  checkpoint_steps: 2500
  max_steps: 40
