# Tabular Q-learning on FrozenLake with a speech recogniser, for `kasr agent train`. First: kasr train fsdd_gru_ctc
data:
  train: fsdd_strings:train-fl
  dev: fsdd_strings:dev-fl
  test: fsdd_strings:test-fl
lake: {size: 4x4, slippery: false, speech: whole, max_steps: 15}
agent: {name: qlearning, recognizer: runs/fsdd_gru_ctc, train_on: true_states}
train: {episodes: 1500, eval_steps: 1000, dev_episodes: 100, test_episodes: 500}
