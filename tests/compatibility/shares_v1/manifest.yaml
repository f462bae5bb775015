defaults: {dataset: synthetic}
jobs:
  - {name: long, model: {plugin: mlp, ms: 10000000}}
  - {name: quick, model: mlp, sweep: {grid: {seed: [0, 1]}}}
