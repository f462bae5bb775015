# 100,000 jobs of 20 kinds for the fake worker, to time `packrun plan`.
jobs:
  - model: {plugin: mlp}
    dataset: {plugin: synthetic}
    sweep:
      grid:
        model.percent: [1, 3, 10, 40]
        model.ms: [11_003, 29_009, 61_001, 97_001, 283_007]
        seed: {range: [0, 5000]}
