# 8 of torchvision's ResNet-18, with a stem for 3x32x32 images.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: resnet
    model:
      plugin: exported
      path: ${BENCH_DATA}/resnet.pt2
      eval_path: ${BENCH_DATA}/resnet.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 128
    steps: 8200
    sweep:
      grid:
        optimizer.lr: [3.00e-4, 4.17e-4, 5.79e-4, 8.05e-4, 1.12e-3, 1.55e-3, 2.16e-3, 3.00e-3]
