# Small transformers that predict the next byte of a text.
# `python jobs/studies/make_data.py --small FOLDER` makes up data for it.
# It is sized for a GPU. On a CPU, add steps=30.
#
#   DATA=FOLDER packrun run jobs/language-model.yaml
#   packrun results runs/language-model --pivot model.layers,optimizer.lr --metric val_perplexity
datasets:
  # A sample is 64 bytes, and its target is the byte after each. A .npy file of ids works too.
  text: {plugin: tokens, train: {path: "${DATA}/text.txt"}, context: 64, val_fraction: 0.05}
jobs:
  - name: next-byte
    # Without `causal`, each position would see its answer.
    model: {plugin: transformer, causal: true, width: 64, heads: 4}
    dataset: text
    optimizer: {name: adamw}
    schedule: {name: cosine, warmup_steps: 20}
    clip_grad_norm: 1
    batch_size: 16
    steps: 500
    validate_every: 100 steps
    metrics: [perplexity]
    sweep:
      grid: {model.layers: [1, 2, 4], optimizer.lr: [1e-3, 2e-3, 5e-3, 1e-2]}
