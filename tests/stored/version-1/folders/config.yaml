data: {path: tables, label: kind, batch_size: 16}
model: {units: [4]}
train: {epochs: 3, learning_rate: 0.05, checkpoint_every: 3}
