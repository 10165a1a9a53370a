data:
  path: table.csv
  label: sales
  batch_size: 8
  sequence: {id: shop, time: date, window: 7, horizon: 1, steps: 2, known: [promotion]}
model: {name: forecaster, units: [4]}
train: {epochs: 3, checkpoint_every: 3}
