# A Q-network that crosses FrozenLake from MFCCs, for `kasr agent train`. First: kasr train fsdd_gru_ctc
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
lake: {size: 4x4, slippery: false, speech: joined, max_steps: 30}
features: {name: psf_mfcc, sample_rate: 8000, hop_ms: 20}
agent:
  name: aqn
  batch_size: 32
  update_steps: 4
  target_steps: 100
  learning_rate: 3e-3
  final_learning_rate: 1e-4
  learning_rate_steps: 30000
init: {from: runs/fsdd_gru_ctc} # init=null trains from scratch
train: {max_steps: 30000, dev_episodes: 100, test_episodes: 500}
