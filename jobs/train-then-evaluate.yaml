# Train, fine-tune each model on a little other data, and score both stages on that data.
#
#   packrun run jobs/train-then-evaluate.yaml
#   packrun results runs/train-then-evaluate --where name=score
datasets:
  source: {plugin: synthetic, seed: 0, train: 2000, test: 500, val_fraction: 0.2}
  target: {plugin: synthetic, seed: 1, train: 200, test: 500}
jobs:
  - name: fit
    model: {plugin: mlp, hidden: [64]}
    dataset: source
    epochs: 50
    # Stop when val_loss has not improved for 3 epochs, and hand on the weights of its best epoch.
    early_stop: {method: patience, patience: 3}
    save: {weights: best}
    sweep:
      grid: {optimizer.lr: [3e-3, 1e-2]}

  # One job for each job of `fit`, with its model and weights. It starts when that one has ended,
  # and is skipped if that one fails or diverges.
  - name: tune
    from: fit
    dataset: target
    optimizer: {lr: 1e-2}
    epochs: 10

  # The columns `from` and `parent` tell whose weights each row has scored.
  - name: score
    task: eval
    from: [fit, tune]
    dataset: target
