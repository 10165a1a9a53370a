seed: 0
data:
  shuffle: examples
  buffer_size: null
  batch_size: 8
  drop_remainder: false
  bucket_by_length: true
  format: table
  path:
  - ../table.csv
  mix: null
  validation_path: null
  test_path: null
  split_folders: true
  file_order: natural
  label: sales
  task: null
  positive: null
  weight: null
  label_spelling: null
  features: null
  exclude: []
  categorical: []
  category_spelling: merge
  dates: []
  image: null
  text: null
  vocabulary_size: 20000
  bad_rows: refuse
  totals: skip
  workbook: displayed
  header: true
  columns: null
  encoding: utf-8
  separator: null
  decimal: null
  date_format: null
  image_size: null
  shapes: {}
  dtypes: {}
  sequence:
    id: shop
    time: date
    window: 7
    stride: null
    horizon: 1
    labels: last
    steps: 2
    known:
    - promotion
    calendar: null
    max_gap: null
    spacing: time
    last_window: pad
  transform: null
  split:
    method: null
    validation: 0.2
    test: 0.0
    group: null
    seed: 0
    folds: null
    fold: 0
    by_time: forward
  records_dir: records
  cache_size: null
model:
  name: forecaster
  units:
  - 4
  dropout: 0.2
  embedding: null
  bidirectional: false
  stateful: null
  augment: []
  backbone: null
  freeze: true
  options: {}
train:
  epochs: 3
  init_from: null
  optimizer:
    name: AdamW
    weight_decay: 0.02
    beta_2: 0.99
    use_ema: true
    ema_momentum: 0.9583
  learning_rate: 0.002
  schedule:
    name: constant
    warmup_epochs: 0.0
    factor: 0.5
    patience: 2
    floor: 0.0
  clip_norm: null
  loss: null
  metrics: []
  label_form: null
  class_weight: null
  threshold: null
  monitor: loss
  patience: null
  callbacks: []
  checkpoint_every: 3
  backend: tensorflow
  strategy: auto
  precision: float32
  jit: auto
  deterministic: false
tune:
  space: {}
