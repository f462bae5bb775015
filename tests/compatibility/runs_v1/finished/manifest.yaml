datasets:
  small: {plugin: npy, train: {x: small.npy, y: y.npy}, val_fraction: 0.25}
  large: {plugin: npy, train: {x: large.npy, y: y.npy}, val_fraction: 0.25}
jobs:
  - {name: small, model: {plugin: mlp, hidden: []}, dataset: small, save.predictions: true}
  - {name: child, task: eval, split: val, from: small}
  - {name: large, model: {plugin: mlp, hidden: []}, dataset: large}
  - {name: best, model: {plugin: mlp, hidden: []}, dataset: small, epochs: 2, save.weights: best}
