# 16 GRUs of 3 layers and width 128, in both directions and with dropout, on 32 frames of a signal.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: gru
    model:
      plugin: exported
      path: ${BENCH_DATA}/gru.pt2
      eval_path: ${BENCH_DATA}/gru.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    batch_size: 64
    steps: 800
    sweep:
      grid:
        optimizer.lr: [5.00e-4, 5.63e-4, 6.35e-4, 7.15e-4, 8.06e-4, 9.09e-4, 1.02e-3, 1.15e-3,
                       1.30e-3, 1.47e-3, 1.65e-3, 1.86e-3, 2.10e-3, 2.36e-3, 2.66e-3, 3.00e-3]
