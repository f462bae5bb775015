# Every model on every test set. Here each data set has its own model, which is of no use on the others.
#
#   packrun run jobs/evaluation-matrix.yaml
#   packrun results runs/evaluation-matrix --where name=score --pivot parent.dataset,dataset --metric test_accuracy
x-sizes: &sizes {plugin: synthetic, train: 1000, test: 500}
datasets:
  north: {<<: *sizes, seed: 0}
  east: {<<: *sizes, seed: 1}
  south: {<<: *sizes, seed: 2}
jobs:
  - name: fit
    model: {plugin: mlp, hidden: [64]}
    optimizer: {lr: 1e-2}
    epochs: 3
    sweep:
      grid: {dataset: &all [north, east, south]}

  # For checkpoints that exist already, name the `model` in place of `from`, and add the axis
  # weights: {glob: "checkpoints/*.pt"}.
  - name: score
    task: eval
    from: fit
    sweep:
      grid: {dataset: *all}
