# Compare the checkpoints of a training run by macro F1, AUROC and top-5 accuracy.
# `python jobs/studies/make_data.py --small FOLDER` makes up data for it.
#
#   DATA=FOLDER packrun run jobs/checkpoint-metrics.yaml
#   packrun results runs/checkpoint-metrics --pivot weights,dataset --metric test_f1_macro
#   packrun results runs/checkpoint-metrics --where dataset=noisy --best test_auroc
datasets:
  clean: {plugin: npy, test: {path: "${DATA}/clean.npz", x: x, y: y}}
  noisy: {plugin: npy, test: {path: "${DATA}/noisy.npz", x: x, y: y}}
jobs:
  - name: score
    task: eval
    model: convnet
    # Each is exact over the whole split, not a mean over batches.
    metrics: [f1_macro, auroc, top5]
    sweep:
      grid:
        # When more checkpoints have arrived, the same command scores only those.
        weights: {glob: "${DATA}/checkpoints/*.pt"}
        dataset: [clean, noisy]
