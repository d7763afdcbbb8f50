# German text from PHOENIX-2014T's glosses, sized for two CPU cores. It needs the annotations alone, in
# $KASR_DATA/PHOENIX-2014-T. The corpus is for non-commercial use.
data: {train: "phoenix:train", dev: "phoenix:dev", test: "phoenix:test"}
text: {name: joint_bpe, merges: 1500, dropout: 0.1, dropout_share: 0.4}
model:
  name: sltunet
  tasks: [gloss2text]
  width: 256
  feed_forward: 512
  encoder_layers: 2
  decoder_layers: 2
  norm: pre
  dropout: 0.2
  attention_dropout: 0.1
  relu_dropout: 0.0
  residual_dropout: 0.25
  loss_per: token
decode: {beam: 5, length_penalty: 4.0} # its sentences are otherwise a tenth too short
train:
  epochs: 30
  batch_tokens: 800
  learning_rate: 1.5e-3
  weight_decay: 0.05
  warmup_steps: 400
  clip_norm: 1.0
  op_threads: 1
  eval_epochs: 10
  log_steps: 50
