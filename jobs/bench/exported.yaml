# A quarter of tiny.yaml, with its MLP exported from PyTorch. scripts/bench makes the file, in the
# folder that it names in BENCH_DATA.
jobs:
  - name: exported
    model: {plugin: exported, path: "${BENCH_DATA}/tiny.pt2"}
    dataset: {plugin: synthetic, train: 5000, shape: [256]}
    optimizer: {name: sgd, momentum: 0.9}
    same_start: true  # the seeds only make more jobs
    batch_size: 25
    steps: 20_000
    sweep:
      grid: {optimizer.lr: [0.004, 0.008, 0.012, 0.016], seed: {range: [0, 16]}}
