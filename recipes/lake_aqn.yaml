# A Q-network that crosses FrozenLake from MFCCs, for `kasr agent train`. First: kasr train fsdd_gru_ctc
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
lake: {size: 4x4, slippery: false, speech: joined, max_steps: 30}
features: {name: psf_mfcc, sample_rate: 8000, hop_ms: 20}
agent:
  name: aqn
  discount: 0.85 # at 0.95, a move into a wall is worth nearly as much as the best one
  warmup_steps: 10000 # random moves are cheap, and one episode in 70 finds the goal
  replay_size: 15000
  epsilon: 0.6
  final_epsilon: 0.2
  epsilon_steps: 8000
  batch_size: 32
  update_steps: 4
  target_steps: 80
  learning_rate: 3e-3
  final_learning_rate: 1e-4
  learning_rate_steps: 18000
init: {from: runs/fsdd_gru_ctc} # init=null trains from scratch
train: {max_steps: 28000, dev_episodes: 50, test_episodes: 500}
