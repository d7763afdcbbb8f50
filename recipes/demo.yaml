# A tiny Conformer on synthetic digit strings that come with kasr. No download; minutes on a laptop.
data:
  train: demo:train
  dev: demo:dev
  test: demo:test # voices that are not in the training data
  cache: memory
text: {name: word}
features: {name: log_mel, bands: 40, hop_ms: 20, window_ms: 32}
augment:
  - {name: speed, factor: 1~0.1}
  - {name: background, p: 0.3}
  - {name: non_speech, p: 0.1} # sounds with no text, so that the model transcribes noise as empty
  - {name: volume, dbfs: -18~21} # loud and quiet recordings
  - {name: spec_augment, frequency_masks: 2, frequency_share: 0.15, time_masks: 0}
model: {name: conformer, width: 64, heads: 2, blocks: 2, kernel: 15, subsampling: 4, subsampling_channels: 16}
train:
  epochs: 48
  batch_seconds: 24
  learning_rate: 4e-3
  warmup_steps: 60
  eval_epochs: 4
  eval_samples: 1
  monitor: loss # 201 dev words are too few to rank late checkpoints by WER
  op_threads: 1
export: [{name: tflite}]
