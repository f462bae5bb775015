# 64 random settings on Fashion-MNIST (Zalando Research, MIT licence), for scripts/bench-asha.
# FASHION_MNIST is the folder of its four files.
datasets:
  fashion:
    plugin: idx
    train:
      x: ${FASHION_MNIST}/train-images-idx3-ubyte.gz
      y: ${FASHION_MNIST}/train-labels-idx1-ubyte.gz
    test:
      x: ${FASHION_MNIST}/t10k-images-idx3-ubyte.gz
      y: ${FASHION_MNIST}/t10k-labels-idx1-ubyte.gz
    val_fraction: 0.1
jobs:
  - name: search
    model: {plugin: mlp}
    dataset: fashion
    optimizer: {name: adamw}
    schedule: {name: cosine}
    batch_size: 256
    epochs: 27
    sweep:
      random:
        samples: 64
        optimizer.lr: {log_uniform: [1e-5, 1e-1]}
        optimizer.weight_decay: {log_uniform: [1e-4, 1]}
        model.hidden: {choice: [[64], [128], [256], [256, 128]]}
    early_stop: {method: asha, metric: val_accuracy, min_epochs: 1, reduction: 3}
