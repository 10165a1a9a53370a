data: {path: table.csv, label: kind, shuffle: blocks}
model:
  units: [4]
train:
  callbacks:
  - {name: ReduceLROnPlateau, patience: 1, min_delta: 9}
