# 16 fine-tunings of all of a Hugging Face BERT of 6 layers and width 384, on 64 tokens with masks.
# scripts/bench makes its files in $BENCH_DATA, and puts benchmarks/ in Python's path.
jobs:
  - name: bert
    model: {python: "everyday_models:bert"}
    dataset:
      train: {python: "everyday_data:tokenized", x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
    optimizer: adamw
    precision: bf16
    batch_size: 32
    steps: 300
    sweep:
      grid:
        optimizer.lr: [5.00e-5, 5.48e-5, 6.02e-5, 6.60e-5, 7.24e-5, 7.94e-5, 8.71e-5, 9.55e-5,
                       1.05e-4, 1.15e-4, 1.26e-4, 1.38e-4, 1.52e-4, 1.66e-4, 1.82e-4, 2.00e-4]
