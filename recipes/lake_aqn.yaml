# A Q-network that crosses FrozenLake from MFCCs, for `kasr agent train`. First: kasr train fsdd_gru_ctc
data:
  train: fsdd:train
  dev: fsdd:dev
  test: fsdd:test
lake: {size: 4x4, slippery: false, speech: joined, max_steps: 30}
features: {name: psf_mfcc, sample_rate: 8000, hop_ms: 20}
agent:
  name: aqn
  activation: elu
  discount: 0.85 # at 0.95, a move into a wall is worth nearly as much as the best one
  warmup_steps: 40000 # random moves are cheap, and few random episodes reach the goal
  replay_size: 50000
  success_share: 0.5 # set it to 0 on slippery ice
  epsilon: 0.6
  final_epsilon: 0.2
  epsilon_steps: 5000
  batch_size: 32
  update_steps: 4
  target_steps: 80
  learning_rate: 3e-3
  final_learning_rate: 1e-4
  learning_rate_steps: 10000
init: {from: runs/fsdd_gru_ctc} # init=null trains from scratch
train: {max_steps: 50000, eval_steps: 1000, dev_episodes: 50, test_episodes: 500, checkpoint_steps: 5000}
