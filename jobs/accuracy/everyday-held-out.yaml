# Models in Python, plain and compiled, for scoring the cost model. None may have a part in its fit.
defaults: {optimizer: adamw, precision: bf16, compile: never}
datasets:
  table: {plugin: synthetic, train: 51_200, shape: [60]}
  patches: {plugin: synthetic, train: 9600, shape: [48, 24]}
  signals: {plugin: synthetic, train: 9600, shape: [12, 256]}
  images: {plugin: synthetic, train: 4800, shape: [3, 48, 48]}
jobs:
  - name: mixer-compiled
    model: {python: "families:mixer", inputs: 24, tokens: 48, width: 160, depth: 4}
    dataset: patches
    compile: always
    batch_size: 96
  - name: encoder
    model: {python: "families:encoder", inputs: 24, width: 96, heads: 4, depth: 2}
    dataset: patches
    batch_size: 48
  - name: vit-compiled
    model: {python: "families:transformer", inputs: 24, width: 256, heads: 4, depth: 3}
    dataset: patches
    compile: always
    batch_size: 48
  - name: gru
    model: {python: "families:Recurrent", cell: GRU, inputs: 24, width: 192, depth: 2}
    dataset: patches
    precision: fp32
    batch_size: 48
  - name: temporal
    model: {python: "families:temporal", inputs: 12, width: 96, depth: 5}
    dataset: signals
    batch_size: 48
  - name: mobile
    model: {python: "families:convolutional", block: inverted, widths: [24, 40, 80, 112]}
    dataset: images
    batch_size: 48
  - name: resnet-compiled
    model: {python: "families:convolutional", block: residual, widths: [32, 48, 96]}
    dataset: images
    compile: always
    batch_size: 96
  - name: tabular-resnet
    model: {python: "families:dense", widths: [60, 384, 384, 384], skips: true}
    dataset: table
    precision: fp32
    batch_size: 512
  - name: tabular
    model: {python: "families:dense", widths: [60, 320, 160]}
    dataset: table
    precision: fp32
    batch_size: 192
