# python train.py --config configs/digits.yaml
# Handwritten digits of 8 x 8 pixels, sorted by class, through a small CNN. Under a minute; above 95%.
data:
  format: arrays
  path: samples/digits.npz
  label: y                    # the other array, x, holds the images
model:
  name: cnn
  units: [32]                 # one block: a second would not fit in 8 x 8
  augment:                    # any Keras layers; seeded, and for training only
    - {name: RandomRotation, factor: 0.02, fill_mode: constant}
train:
  epochs: 15
  learning_rate: 3e-3
# yaml-language-server: $schema=schema.json
