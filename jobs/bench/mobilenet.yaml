# 8 of torchvision's MobileNetV2, whose convolutions are mostly depthwise, on 3x64x64 images.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: mobilenet
    model:
      plugin: exported
      path: ${BENCH_DATA}/mobilenet.pt2
      eval_path: ${BENCH_DATA}/mobilenet.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 64
    steps: 34_000
    sweep:
      grid:
        optimizer.lr: [2.00e-4, 2.52e-4, 3.17e-4, 3.99e-4, 5.02e-4, 6.31e-4, 7.95e-4, 1.00e-3]
