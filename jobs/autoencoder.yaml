# Autoencoders on data with no labels: how narrow can the code be?
# `python jobs/studies/make_data.py --small FOLDER` makes up data for it.
#
#   DATA=FOLDER packrun run jobs/autoencoder.yaml
#   packrun results runs/autoencoder --group-by name,model.hidden --metric val_r2
datasets:
  signals:
    plugin: npy
    train: {x: "${DATA}/signals.npy"}
    val_fraction: 0.1
    normalize: standard
    target: input  # so the loss is mse, against the normalised input
defaults: {dataset: signals, batch_size: 64, epochs: 10, metrics: [rmse, r2]}
jobs:
  - name: plain
    model: {plugin: mlp, activation: tanh}
    sweep:
      grid:
        model.hidden: [[64, 2, 64], [64, 4, 64], [64, 8, 64], [64, 16, 64]]
        optimizer.lr: [1e-3, 3e-3]
        seed: [0, 1, 2]

  # A PyTorch model that returns its own loss. jobs/export_vae.py writes its two files.
  - name: variational
    model: {plugin: exported, path: "${DATA}/vae.pt2", eval_path: "${DATA}/vae.eval.pt2"}
    loss: model
    sweep:
      grid: {optimizer.lr: [3e-4, 1e-3, 3e-3, 1e-2]}
