# A search that draws each sample from the results so far. It needs Optuna: pip install optuna
#
#   packrun run jobs/search.yaml
#   packrun results runs/search --where name=search --group-by search.sample --best val_loss --top 5
datasets:
  blobs: {plugin: synthetic, train: 1000, test: 500, shape: [64], val_fraction: 0.25}
jobs:
  - name: search
    model: {plugin: mlp}
    dataset: blobs
    optimizer: {name: adamw}
    batch_size: 64
    epochs: 2
    sweep:
      grid: {seed: [0, 1]}  # a sample is judged by its mean over these
      search:
        samples: 20  # raise it and run again to go on
        metric: val_loss
        parallel: 4
        optimizer.lr: {log_uniform: [1e-5, 1e-1]}
        model.dropout: {uniform: [0, 0.5]}
        model.hidden: {choice: [[32], [128], [64, 64]]}
  - {name: refit, from: {job: search, best: val_loss, mean_over: [seed]}, epochs: 6}
