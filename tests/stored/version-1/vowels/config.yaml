# python train.py --config configs/vowels.yaml
# Which of nine speakers said this? Whole sequences of varying length, in batches that move but stay intact.
# Under a minute; validation accuracy above 85%. The file is sorted by speaker, so training warns that the
# batches are badly mixed: `--set data.shuffle=examples` shows what that costs.
data:
  path: samples/vowels.csv
  label: speaker
  sequence:
    id: utterance             # the rows of one utterance are one example
    time: frame               # sorted by this, which is no feature
  shuffle: batches            # consecutive utterances stay together; the batches are permuted
  batch_size: 6
model:
  name: lstm
  units: [64]
train:
  epochs: 25
  learning_rate: 2e-3
# yaml-language-server: $schema=schema.json
