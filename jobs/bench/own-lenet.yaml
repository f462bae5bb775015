# The jobs of lenet.yaml, four times as long, with LeNet-5 written as an nn.Sequential.
# scripts/bench makes its files, in the folder that it names in BENCH_DATA.
jobs:
  - name: own-lenet
    model:
      plugin: exported
      path: ${BENCH_DATA}/own-lenet.pt2
      eval_path: ${BENCH_DATA}/own-lenet.eval.pt2
    dataset: {plugin: synthetic, train: 60_000, shape: [1, 28, 28]}
    loss: cross_entropy
    optimizer: adam
    batch_size: 64
    epochs: 12
    sweep:
      random: {samples: 64, optimizer.lr: {log_uniform: [3e-4, 2e-3]}}
