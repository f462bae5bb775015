# 16 causal transformers of 4 blocks and width 128, on 128 tokens.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: gpt
    model:
      plugin: exported
      path: ${BENCH_DATA}/gpt.pt2
      eval_path: ${BENCH_DATA}/gpt.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 256
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 32
    steps: 9600
    sweep:
      grid:
        optimizer.lr: [5.00e-4, 5.63e-4, 6.35e-4, 7.15e-4, 8.06e-4, 9.09e-4, 1.02e-3, 1.15e-3,
                       1.30e-3, 1.47e-3, 1.65e-3, 1.86e-3, 2.10e-3, 2.36e-3, 2.66e-3, 3.00e-3]
