# The job sees its two GPUs as cuda:0 and cuda:1, and the model puts a tower on each.
name: towers
jobs:
  - name: towers
    gpus: 2
    model: {python: "net:Towers", inputs: 32, classes: 10}
    dataset: {plugin: synthetic, shape: [32], classes: 10, train: 4096, test: 1024}
    batch_size: 256
    epochs: 3
