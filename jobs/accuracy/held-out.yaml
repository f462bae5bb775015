# Kinds of job that had no part in fitting the cost model. scripts/accuracy measures its error here.
datasets:
  table: {plugin: synthetic, train: 15_360, shape: [120], classes: 5}
  embeddings: {plugin: synthetic, train: 15_360, shape: [768], classes: 40}
  spectra: {plugin: synthetic, train: 3840, shape: [1, 40, 40], classes: 12}
  images: {plugin: synthetic, train: 3840, shape: [3, 48, 48]}
  signals: {plugin: synthetic, train: 3840, shape: [32, 12], classes: 6}
  long-signals: {plugin: synthetic, train: 1920, shape: [200, 24]}
x-sgd: &sgd {name: sgd, lr: 0.01, momentum: 0.9}
jobs:
  - name: table-mlp
    model: {plugin: mlp, hidden: [200, 100, 50], activation: tanh}
    dataset: table
    batch_size: 48
  - name: probe
    model: {plugin: mlp, hidden: [384], activation: gelu, dropout: 0.1}
    fuse: never
    dataset: embeddings
    optimizer: adamw
    batch_size: 192
  - name: wide-probe
    model: {plugin: mlp, hidden: [1536, 1536, 768]}
    dataset: embeddings
    optimizer: *sgd
    precision: bf16
    batch_size: 384
  - name: keyword-convnet
    model: {plugin: convnet, channels: [12, 24], hidden: [96]}
    dataset: spectra
    batch_size: 24
  - name: image-convnet
    model: {plugin: convnet, channels: [24, 48, 96], kernel: 3, padding: all}
    dataset: images
    optimizer: *sgd
    precision: tf32
    batch_size: 96
  - name: signal-transformer
    model: {plugin: transformer, width: 48, heads: 3, layers: 2}
    dataset: signals
    optimizer: adamw
    batch_size: 24
  - name: long-transformer
    model: {plugin: transformer, width: 192, heads: 6, layers: 3, causal: true}
    dataset: long-signals
    precision: bf16
    batch_size: 12
  - name: resnet50-b8
    model: {plugin: resnet, depth: 50}
    dataset: images
    optimizer: *sgd
    batch_size: 8
