seed: 0
data:
  shuffle: examples
  buffer_size: null
  batch_size: 16
  drop_remainder: false
  bucket_by_length: true
  format: table
  path:
  - ../tables
  validation_path: null
  test_path: null
  label: kind
  task: classification
  label_spelling: null
  features: null
  categorical: []
  text: null
  vocabulary_size: 20000
  header: true
  columns: null
  encoding: utf-8
  separator: null
  decimal: null
  date_format: null
  image_size: null
  shapes: {}
  dtypes: {}
  sequence: null
  split:
    method: null
    validation: 0.2
    test: 0.0
    group: null
    seed: 0
    folds: null
    fold: 0
  records_dir: records
model:
  name: mlp
  units:
  - 4
  dropout: 0.0
  embedding: null
  bidirectional: false
  stateful: null
  augment: []
  options: {}
train:
  epochs: 3
  optimizer:
    name: adam
  learning_rate: 0.05
  schedule:
    name: constant
    warmup_epochs: 0.0
    factor: 0.5
    patience: 2
    floor: 0.0
  clip_norm: null
  loss: null
  metrics: []
  class_weight: null
  monitor: loss
  patience: null
  callbacks: []
  checkpoint_every: 3
  backend: tensorflow
  strategy: auto
  precision: float32
  deterministic: false
