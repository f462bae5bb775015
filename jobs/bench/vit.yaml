# 8 vision transformers of 6 blocks and width 192, on 3x32x32 images.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: vit
    model:
      plugin: exported
      path: ${BENCH_DATA}/vit.pt2
      eval_path: ${BENCH_DATA}/vit.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 128
    steps: 3200
    sweep:
      grid:
        optimizer.lr: [2.00e-4, 2.52e-4, 3.17e-4, 3.99e-4, 5.02e-4, 6.31e-4, 7.95e-4, 1.00e-3]
