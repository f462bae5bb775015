# One job of tiny.yaml, made longer, with a GPU to itself.
jobs:
  - name: lone
    model: {plugin: mlp, hidden: [512], activation: tanh}
    dataset: {plugin: synthetic, train: 5000, shape: [256]}
    optimizer: {name: sgd, lr: 0.008, momentum: 0.9}
    batch_size: 25
    steps: 40_000
