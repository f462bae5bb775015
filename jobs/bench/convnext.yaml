# 8 of torchvision's ConvNeXt, with 8 blocks of depthwise convolutions, on 3x64x64 images.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: convnext
    model:
      plugin: exported
      path: ${BENCH_DATA}/convnext.pt2
      eval_path: ${BENCH_DATA}/convnext.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 64
    steps: 42_000
    sweep:
      grid:
        optimizer.lr: [2.00e-4, 2.52e-4, 3.17e-4, 3.99e-4, 5.02e-4, 6.31e-4, 7.95e-4, 1.00e-3]
