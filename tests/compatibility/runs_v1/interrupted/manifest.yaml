defaults: {model: {plugin: mlp, hidden: []}, dataset: {plugin: npy, train: {x: small.npy, y: y.npy}}}
jobs:
  - {name: short}
  - {name: long, after: short, batch_size: 1, epochs: 150, fuse: never, checkpoint_every: 0.05}
