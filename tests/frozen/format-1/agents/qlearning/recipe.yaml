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
agent:
  name: qlearning
  recognizer: ../ears
  train_on: true_states
  discount: 0.95
  rate: 0.15
  epsilon: 1.0
  epsilon_decay: 0.999
train:
  seed: 0
  eval_steps: 2000
  dev_episodes: 2
  test_episodes: 5
  checkpoint_steps: 2500
  episodes: 20
