data: {path: table.csv, label: [kind, price], batch_size: 8}
model: {name: tabular, units: [4]}
train: {epochs: 3, checkpoint_every: 3}
