# 16 LoRA adapters for one frozen BERT of 6 layers and width 384, on 64 tokens.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: lora
    model:
      plugin: exported
      path: ${BENCH_DATA}/lora.pt2
      eval_path: ${BENCH_DATA}/lora.eval.pt2
    dataset:
      plugin: npy
      train: {x: "${BENCH_DATA}/x.npy", y: "${BENCH_DATA}/y.npy"}
      target: classes
      classes: 10
    loss: cross_entropy
    optimizer: adamw
    precision: bf16
    batch_size: 32
    steps: 3200
    sweep:
      grid:
        optimizer.lr: [1.00e-3, 1.10e-3, 1.20e-3, 1.32e-3, 1.45e-3, 1.59e-3, 1.74e-3, 1.91e-3,
                       2.09e-3, 2.30e-3, 2.52e-3, 2.76e-3, 3.03e-3, 3.32e-3, 3.65e-3, 4.00e-3]
