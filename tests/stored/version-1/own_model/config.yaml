# python train.py --config configs/own_model.yaml
# The penguins again, with the model in model.py. A few seconds; validation accuracy above 95%.
data:
  path: samples/penguins.csv
  label: species
model:
  name: model.py:build     # relative to this file
  options:                    # keyword arguments of build()
    width: 64
    blocks: 2
train:
  epochs: 10
# yaml-language-server: $schema=schema.json
