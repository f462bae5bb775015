# tiny.yaml, with dropout.
jobs:
  - name: tiny-dropout
    model: {plugin: mlp, hidden: [512], activation: tanh, dropout: 0.1}
    dataset: {plugin: synthetic, train: 5000, shape: [256]}
    optimizer: {name: sgd, momentum: 0.9}
    batch_size: 25
    steps: 20_000
    sweep:
      grid:
        optimizer.lr: [0.001, 0.002, 0.003, 0.004, 0.005, 0.006, 0.007, 0.008,
                       0.009, 0.010, 0.011, 0.012, 0.013, 0.014, 0.015, 0.016]
        seed: {range: [0, 16]}
