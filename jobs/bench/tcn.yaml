# 8 networks of dilated 1-D convolutions, on 8 channels of 512 samples.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: tcn
    model:
      plugin: exported
      path: ${BENCH_DATA}/tcn.pt2
      eval_path: ${BENCH_DATA}/tcn.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 64
    steps: 6500
    sweep:
      grid:
        optimizer.lr: [2.00e-4, 2.52e-4, 3.17e-4, 3.99e-4, 5.02e-4, 6.31e-4, 7.95e-4, 1.00e-3]
