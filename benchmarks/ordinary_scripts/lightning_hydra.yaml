seed: 0
hidden: 64
lr: 0.003
epochs: 3
batch_size: 64
