# SLTUNet on PHOENIX-2014T with the published settings, for a GPU. It has not been run on that corpus's video.
#   kasr train phoenix_smkd
#   kasr train phoenix_sltunet features.embedder=runs/phoenix_smkd
# The published model also learnt from MuST-C's English and German text. To add such text, append
#   'data.train=[phoenix:train, extra.jsonl]', where each line has a "source" and a "text".
data: {train: "phoenix:train", dev: "phoenix:dev", test: "phoenix:test"}
text: {name: joint_bpe, merges: 8000, dropout: 0.2, dropout_share: 0.6}
features: {name: sign, copies: 11, normalize: none}
model: {name: sltunet}
decode: {task: sign2text, beam: 8, length_penalty: 1.0, extra_length: 50}
train:
  max_steps: 30000
  batch_tokens: 1600
  batch_per_device: true
  precision: auto
  accumulate: 16
  optimizer: adam
  schedule: noam
  learning_rate: 9.882e-4 # the peak: 1 / sqrt(256 x 4000)
  warmup_steps: 4000
  beta2: 0.998
  epsilon: 1e-9
  clip_norm: null
  eval_first: true
  eval_steps: 500
  early_stopping: {patience: 100}
  keep_best: 10
  keep_last: 5
  prefer_average: true
  checkpoint_steps: 500
  log_steps: 50
export: [{name: tflite}]
