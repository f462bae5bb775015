# One job of two small towers, neither of which fills a GPU.
jobs:
  - name: towers
    model: {plugin: branches, towers: 2, hidden: [256, 256, 256, 256]}
    dataset: {plugin: synthetic, train: 5000, shape: [256]}
    optimizer: {name: sgd, lr: 0.008, momentum: 0.9}
    batch_size: 25
    steps: 8000
