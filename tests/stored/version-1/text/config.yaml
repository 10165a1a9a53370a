data: {path: table.csv, label: mood, text: say, batch_size: 8}
model:
  name: gru
  units: [3]
  embedding: 4
  bidirectional: true
  dropout: 0.2
