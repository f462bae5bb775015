# Models in Python, plain and compiled, for scoring the cost model. None may have a part in its fit.
defaults: {optimizer: adamw, precision: bf16, compile: never}
datasets:
  table: {plugin: synthetic, train: 51_200, shape: [40]}
  patches: {plugin: synthetic, train: 9600, shape: [96, 16]}
  signals: {plugin: synthetic, train: 9600, shape: [6, 400]}
  images: {plugin: synthetic, train: 4800, shape: [3, 40, 40]}
jobs:
  - name: transformer-compiled
    model: {python: "families:transformer", inputs: 16, width: 192, heads: 3, depth: 2}
    dataset: patches
    compile: always
    batch_size: 40
  - name: encoder
    model: {python: "families:encoder", inputs: 16, width: 160, heads: 5, depth: 3}
    dataset: patches
    batch_size: 24
  - name: mixer
    model: {python: "families:mixer", inputs: 16, tokens: 96, width: 96, depth: 3}
    dataset: patches
    batch_size: 80
  - name: lstm
    model: {python: "families:Recurrent", cell: LSTM, inputs: 16, width: 160, depth: 2}
    dataset: patches
    precision: fp32
    batch_size: 32
  - name: temporal-compiled
    model: {python: "families:temporal", inputs: 6, width: 48, depth: 6}
    dataset: signals
    compile: always
    batch_size: 80
  - name: mobile-compiled
    model: {python: "families:convolutional", block: inverted, widths: [32, 48, 96]}
    dataset: images
    compile: always
    batch_size: 40
  - name: resnet
    model: {python: "families:convolutional", block: residual, widths: [48, 96, 192]}
    dataset: images
    batch_size: 80
  - name: tabular-resnet
    model: {python: "families:dense", widths: [40, 192, 192, 192, 192], skips: true}
    dataset: table
    precision: fp32
    batch_size: 320
  - name: tabular
    model: {python: "families:dense", widths: [40, 448, 224, 112]}
    dataset: table
    precision: fp32
    batch_size: 160
