# python train.py --config configs/penguins.yaml
# Three species of penguin, in a file that is sorted by species. A few seconds; validation accuracy above 95%.
seed: 0                       # order, first weights and dropout; not the split
data:
  path: samples/penguins.csv  # relative to this file
  label: species              # every other column is a feature
  split:
    validation: 0.2           # held out at random within each species
  shuffle: examples           # a fresh permutation of all examples, every epoch
  batch_size: 32
model:
  name: mlp
  units: [128, 64]
train:
  epochs: 10
  optimizer: adam
  learning_rate: 1e-3
# yaml-language-server: $schema=schema.json
