# The SMKD sign embedder on PHOENIX-2014T's frames, with the published settings, for a GPU. The corpus goes in
# $KASR_DATA/PHOENIX-2014-T, and is for non-commercial use. This recipe has not been run on it.
data: {train: "phoenix:train", dev: "phoenix:dev", test: "phoenix:test"}
text: {name: joint_bpe, merges: null, normalize: {case: keep}}
features: {name: video, resize: 256, crop: 224, flip: 0.5, tempo: 0.2}
model: {name: smkd, depth: 34, weights: imagenet}
train:
  epochs: 40
  batch_size: 2
  batch_per_device: true
  precision: auto
  optimizer: adam
  learning_rate: 1e-4
  weight_decay: 1e-4
  beta2: 0.999
  schedule: constant
  warmup_steps: 0
  drop_epochs: [20, 35]
  drop_factor: 0.2
  clip_norm: null
  checkpoint_steps: null
  checkpoint_minutes: 30
  log_steps: 100
