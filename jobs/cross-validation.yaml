# House prices from a CSV file with text columns and empty cells: 20 settings are cross-validated over
# 5 folds, and the best is then trained on every row.
# `python jobs/studies/make_data.py --small FOLDER` makes up data for it.
#
#   DATA=FOLDER packrun run jobs/cross-validation.yaml
#   packrun results runs/cross-validation --where name=cv --group-by optimizer.lr,model.hidden --best val_rmse --metric val_rmse,val_r2
#   packrun results runs/cross-validation --where name=refit --columns id,optimizer.lr,model.hidden,winner.score
datasets:
  houses:
    plugin: csv
    train: {path: "${DATA}/houses.csv", y: price}
    folds: 5
    # Categories, means and deviations come from each fold's training rows alone.
    categorical: [district, heating]
    missing: mean
    normalize: standard
    normalize_y: true  # metrics and predictions are still in the price's own units
jobs:
  - name: cv
    model: mlp
    dataset: houses
    epochs: 20
    batch_size: 32
    metrics: [rmse, r2]
    sweep:
      grid:
        optimizer.lr: [3e-4, 1e-3, 3e-3, 1e-2, 3e-2]
        model.hidden: [[16], [64], [64, 64], [256]]
        dataset.fold: {range: [0, 5]}

  # One job, with the settings whose mean over the folds is best, and no fold held out. Its weights
  # record how the columns were prepared, so that they can score another file.
  - name: refit
    from: {job: cv, best: val_rmse, mean_over: [dataset.fold]}
    save: {weights: last}
