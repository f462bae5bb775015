# 16 jobs of tiny.yaml, for two CPU cores.
jobs:
  - name: cpu
    model: {plugin: mlp, hidden: [512], activation: tanh}
    dataset: {plugin: synthetic, train: 5000, shape: [256]}
    optimizer: {name: sgd, momentum: 0.9}
    batch_size: 25
    steps: 20_000
    sweep:
      grid: {optimizer.lr: [0.004, 0.008, 0.012, 0.016], seed: {range: [0, 4]}}
