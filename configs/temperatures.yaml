# python train.py --config configs/temperatures.yaml
# Seattle's temperature an hour ahead, from a GRU whose state is carried from one day to the next.
# Under a minute; a mean error under 0.4 °F, where "the same as the last hour" gives 0.5.
data:
  path: samples/seattle-temps.csv
  label: temp
  task: regression
  sequence:
    time: date
    window: 24                # rows that one step reads
    horizon: 1                # predict the next row; the label's own past is then a feature
    labels: each              # at every hour, not only the last of the window
  split:
    validation: 0.2           # the end of the year: no row is in both splits
  shuffle: stateful           # each row of a batch continues that row of the batch before
  batch_size: 8
model:
  name: gru
  units: [32]
train:
  epochs: 40
  learning_rate: 1e-2
  schedule: {name: cosine, warmup_epochs: 1}
# yaml-language-server: $schema=schema.json
