# 64 LightningModules of an MLP, on made-up tensors of MNIST's size: 8 learning rates by 8 seeds.
# scripts/bench puts benchmarks/ in Python's path.
jobs:
  - name: lightning
    model: {python: "lightning_models:Mlp"}
    dataset: {python: "lightning_models:Blobs", samples: 55_000, batch_size: 64}
    epochs: 7
    sweep:
      grid:
        model.lr: [1.0e-4, 1.6e-4, 2.5e-4, 4.0e-4, 6.3e-4, 1.0e-3, 1.6e-3, 2.5e-3]
        seed: {range: [0, 8]}
