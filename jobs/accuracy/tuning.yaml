# The kinds of job on which the cost model's constants were fitted, for `packrun measure`.
datasets:
  vectors: {plugin: synthetic, train: 5000, shape: [256]}
  many-vectors: {plugin: synthetic, train: 61_440, shape: [256]}
  long-vectors: {plugin: synthetic, train: 8192, shape: [4096]}
  digits: {plugin: synthetic, train: 15_360, shape: [1, 28, 28]}
  images: {plugin: synthetic, train: 7680, shape: [3, 32, 32]}
  sequences: {plugin: synthetic, train: 3840, shape: [64, 16]}
  table: {plugin: synthetic, train: 15_360, shape: [54], classes: 7}
  features: {plugin: synthetic, train: 15_360, shape: [1024], classes: 100}
  short-sequences: {plugin: synthetic, train: 3840, shape: [16, 8]}
  long-sequences: {plugin: synthetic, train: 3840, shape: [128, 32]}
  large-images: {plugin: synthetic, train: 1920, shape: [3, 64, 64]}
x-sgd: &sgd {name: sgd, lr: 0.01, momentum: 0.9}
jobs:
  - name: tiny
    model: {plugin: mlp, hidden: [512], activation: tanh}
    dataset: vectors
    optimizer: *sgd
    batch_size: 25
  - name: lenet
    model: convnet
    dataset: digits
    batch_size: 64
  - name: mlp-b1024
    model: {plugin: mlp, hidden: [512, 512]}
    dataset: many-vectors
    batch_size: 1024
  - name: mlp-bf16
    model: {plugin: mlp, hidden: [1024, 1024], activation: gelu}
    dataset: digits
    precision: bf16
    batch_size: 128
  - name: transformer
    model: {plugin: transformer, width: 64, layers: 2}
    dataset: sequences
    optimizer: adamw
    batch_size: 32
  - name: convnet-b128
    model: {plugin: convnet, channels: [32, 64], kernel: 3, padding: all, hidden: [128]}
    dataset: images
    optimizer: *sgd
    precision: tf32
    batch_size: 128
  - name: wide-b16 # bound by memory bandwidth
    model: {plugin: mlp, hidden: [2048, 2048]}
    dataset: digits
    batch_size: 16
  - name: resnet18-b16
    model: {plugin: resnet, depth: 18}
    dataset: images
    optimizer: *sgd
    batch_size: 16
  - name: resnet18-b512
    model: {plugin: resnet, depth: 18, stem: cifar}
    dataset: images
    optimizer: *sgd
    batch_size: 512
  - name: saturated
    model: {plugin: mlp, hidden: [4096, 4096]}
    dataset: long-vectors
    optimizer: *sgd
    batch_size: 4096
  - name: deep-mlp
    model: {plugin: mlp, hidden: [128, 128, 128, 128], activation: silu, dropout: 0.1}
    fuse: never
    dataset: table
    optimizer: adamw
    batch_size: 64
  - name: fashion-mlp
    model: {plugin: mlp, hidden: [256]}
    dataset: digits
    batch_size: 128
  - name: head-b512
    model: {plugin: mlp, hidden: [2048, 1024]}
    dataset: features
    optimizer: *sgd
    precision: tf32
    batch_size: 512
  - name: small-convnet
    model: {plugin: convnet, channels: [16, 32], kernel: 3, hidden: [64]}
    dataset: digits
    optimizer: *sgd
    batch_size: 32
  - name: vgg-bf16
    model: {plugin: convnet, channels: [64, 128, 256], kernel: 3, padding: all, hidden: [256]}
    dataset: images
    precision: bf16
    batch_size: 64
  - name: small-transformer
    model: {plugin: transformer, width: 32, heads: 2, layers: 3, dropout: 0.1}
    dataset: short-sequences
    batch_size: 16
  - name: transformer-256
    model: {plugin: transformer, width: 256, heads: 8, layers: 2, activation: gelu}
    dataset: long-sequences
    optimizer: adamw
    precision: bf16
    batch_size: 32
  - name: resnet34-b32
    model: {plugin: resnet, depth: 34, stem: cifar}
    dataset: images
    optimizer: *sgd
    precision: tf32
    batch_size: 32
  - name: linear-b256
    model: {plugin: mlp, hidden: []}
    dataset: digits
    optimizer: sgd
    batch_size: 256
  - name: table-b512
    model: {plugin: mlp, hidden: [64, 64]}
    dataset: table
    batch_size: 512
  - name: mlp-b32
    model: {plugin: mlp, hidden: [1024]}
    dataset: digits
    batch_size: 32
  - name: mlp-tf32
    model: {plugin: mlp, hidden: [512, 256], dropout: 0.2}
    fuse: never
    dataset: digits
    optimizer: *sgd
    precision: tf32
    batch_size: 256
  - name: mlp-b4096
    model: {plugin: mlp, hidden: [256, 256], activation: gelu}
    dataset: many-vectors
    optimizer: adamw
    precision: bf16
    batch_size: 4096
  - name: head-b64
    model: {plugin: mlp, hidden: [512]}
    dataset: features
    optimizer: adamw
    batch_size: 64
  - name: lenet-b512
    model: convnet
    dataset: digits
    optimizer: *sgd
    batch_size: 512
  - name: lenet-b8
    model: convnet
    dataset: images
    batch_size: 8
  - name: convnet-bf16
    model: {plugin: convnet, channels: [32, 32, 64], kernel: 3, padding: all}
    dataset: images
    precision: bf16
    batch_size: 32
  - name: convnet-64px
    model: {plugin: convnet, channels: [16, 32, 64], hidden: [128], dropout: 0.3}
    dataset: large-images
    batch_size: 16
  - name: transformer-b128
    model: {plugin: transformer, width: 64, layers: 1}
    dataset: short-sequences
    precision: tf32
    batch_size: 128
  - name: transformer-b4
    model: {plugin: transformer, width: 128, layers: 4, causal: true}
    dataset: long-sequences
    optimizer: adamw
    batch_size: 4
  - name: transformer-bf16
    model: {plugin: transformer, width: 128, layers: 2, dropout: 0.1}
    dataset: sequences
    optimizer: adamw
    precision: bf16
    batch_size: 16
  - name: resnet18-bf16
    model: {plugin: resnet, depth: 18}
    dataset: large-images
    precision: bf16
    batch_size: 64
