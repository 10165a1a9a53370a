data:
  format: arrays
  path: arrays.npz
  label: y
  task: regression
  split: {group: patient, test: 0.1}
  batch_size: 8
model:
  units: [4]
