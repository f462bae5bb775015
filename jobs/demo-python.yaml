# A model written in Python, in two widths. It is GatedNet, from demo_net.py beside this file.
jobs:
  - name: gated
    model: {python: "demo_net:GatedNet", inputs: 64, classes: 10}
    dataset: {plugin: synthetic, train: 4000, test: 1000, shape: [64], val_fraction: 0.1}
    epochs: 3
    sweep:
      grid: {model.width: [16, 64], seed: [0, 1]}
