# A random search that gives most of its steps to the settings that start well.
#
#   packrun run jobs/random-asha.yaml
#   packrun results runs/random-asha --best val_loss
datasets:
  blobs: {plugin: synthetic, train: 2000, test: 1000, shape: [64], val_fraction: 0.25}
jobs:
  - name: search
    model: {plugin: mlp}
    dataset: blobs
    optimizer: {name: adamw}
    batch_size: 64
    epochs: 9
    sweep:
      random:
        samples: 27  # raise it and run again: the first 27 and their results are kept
        seed: 0      # of the draws, not of the jobs
        optimizer.lr: {log_uniform: [1e-5, 1e-1]}
        model.dropout: {uniform: [0, 0.5]}
        model.hidden: {choice: [[32], [128], [64, 64]]}
    # The best third at epoch 1 goes on to epoch 3, and the best third of those to the end.
    # The others end as `stopped`, with the scores that they had reached.
    early_stop: {method: asha, metric: val_loss, min_epochs: 1, reduction: 3}
