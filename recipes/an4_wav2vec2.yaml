# Fine-tunes the pretrained wav2vec2-base-960h on AN4, sized for two CPU cores. First: kasr download an4
data:
  train: an4:train
  dev: an4:dev
  test: an4:test
  cache: memory # the frozen layers run once for each clip
text: {name: char}
features: {name: waveform}
model: {name: wav2vec2, size: base}
init:
  from: hf:facebook/wav2vec2-base-960h # 380 MB, downloaded once
  freeze: [feature_encoder, embedding, "block_[0-8]"]
train:
  epochs: 2
  batch_seconds: 16
  learning_rate: 3e-4
  warmup_steps: 30
  eval_epochs: 2
  keep_last: 1 # each copy of the model is 380 MB
  keep_best: 1
  average: none
