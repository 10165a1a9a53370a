data: {path: table.csv, label: kind, batch_size: 8}
model: {units: [4], dropout: 0.25}
train: {epochs: 3, learning_rate: 0.05, checkpoint_every: 3}
