# A sweep over a script of your own.
name: scripts
jobs:
  - name: fit
    command: [python3, train.py, "--lr={params.lr}", "--seed={seed}", "--out={dir}"]
    sweep: {grid: {params.lr: [0.1, 0.01], seed: [0, 1]}}
