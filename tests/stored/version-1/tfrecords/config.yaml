data: {format: tfrecord, path: examples.tfrecord, label: y, batch_size: 8}
model:
  units: [4]
  embedding: 2
