# 32 small MLPs with residual sums, which no chain of layers describes.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: residual-mlp
    model:
      plugin: exported
      path: ${BENCH_DATA}/residual-mlp.pt2
      eval_path: ${BENCH_DATA}/residual-mlp.eval.pt2
    dataset: {plugin: synthetic, train: 51_200, shape: [100]}
    loss: cross_entropy
    optimizer: adamw
    batch_size: 128
    steps: 40_000
    sweep:
      grid:
        optimizer.lr: [3.00e-4, 3.23e-4, 3.48e-4, 3.75e-4, 4.04e-4, 4.35e-4, 4.68e-4, 5.05e-4,
                       5.43e-4, 5.85e-4, 6.31e-4, 6.79e-4, 7.32e-4, 7.88e-4, 8.49e-4, 9.14e-4,
                       9.85e-4, 1.06e-3, 1.14e-3, 1.23e-3, 1.33e-3, 1.43e-3, 1.54e-3, 1.66e-3,
                       1.78e-3, 1.92e-3, 2.07e-3, 2.23e-3, 2.40e-3, 2.59e-3, 2.79e-3, 3.00e-3]
