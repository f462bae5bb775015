# 20 Lightning checkpoints of four shapes, each scored on 5 Python datasets of 10,000 images.
# scripts/bench makes its files in $BENCH_DATA, and puts benchmarks/ in Python's path.
x-photos: &photos {python: "lightning_models:Photos"}
datasets:
  shift0: {test: {<<: *photos, x: "${BENCH_DATA}/x0.npy", y: "${BENCH_DATA}/y0.npy"}}
  shift1: {test: {<<: *photos, x: "${BENCH_DATA}/x1.npy", y: "${BENCH_DATA}/y1.npy"}}
  shift2: {test: {<<: *photos, x: "${BENCH_DATA}/x2.npy", y: "${BENCH_DATA}/y2.npy"}}
  shift3: {test: {<<: *photos, x: "${BENCH_DATA}/x3.npy", y: "${BENCH_DATA}/y3.npy"}}
  shift4: {test: {<<: *photos, x: "${BENCH_DATA}/x4.npy", y: "${BENCH_DATA}/y4.npy"}}
jobs:
  - name: checkpoints
    task: eval
    model: {python: "lightning_models:ConvNet"}
    batch_size: 256
    sweep:
      grid:
        weights: {glob: "${BENCH_DATA}/*.ckpt"}
        dataset: [shift0, shift1, shift2, shift3, shift4]
