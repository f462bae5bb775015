# Models in Python, plain and compiled, for scoring the cost model. None may have a part in its fit.
defaults: {optimizer: adamw, precision: bf16, compile: never}
datasets:
  table: {plugin: synthetic, train: 51_200, shape: [72]}
  patches: {plugin: synthetic, train: 9600, shape: [80, 20]}
  signals: {plugin: synthetic, train: 9600, shape: [10, 300]}
  images: {plugin: synthetic, train: 4800, shape: [3, 36, 36]}
jobs:
  - name: transformer-compiled
    model: {python: "families:transformer", inputs: 20, width: 128, heads: 4, depth: 3}
    dataset: patches
    compile: always
    batch_size: 60
  - name: encoder
    model: {python: "families:encoder", inputs: 20, width: 256, heads: 8, depth: 2}
    dataset: patches
    batch_size: 32
  - name: mixer
    model: {python: "families:mixer", inputs: 20, tokens: 80, width: 160, depth: 4}
    dataset: patches
    batch_size: 48
  - name: gru
    model: {python: "families:Recurrent", cell: GRU, inputs: 20, width: 192, depth: 1}
    dataset: patches
    precision: fp32
    batch_size: 96
  - name: temporal
    model: {python: "families:temporal", inputs: 10, width: 80, depth: 5}
    dataset: signals
    batch_size: 48
  - name: mobile-compiled
    model: {python: "families:convolutional", block: inverted, widths: [24, 64, 128]}
    dataset: images
    compile: always
    batch_size: 60
  - name: resnet
    model: {python: "families:convolutional", block: residual, widths: [40, 80, 160]}
    dataset: images
    precision: fp32
    batch_size: 48
  - name: tabular-resnet
    model: {python: "families:dense", widths: [72, 288, 288, 288], skips: true}
    dataset: table
    precision: fp32
    batch_size: 256
  - name: tabular
    model: {python: "families:dense", widths: [72, 384, 192, 96]}
    dataset: table
    precision: fp32
    batch_size: 128
