# torchrun starts a process for each GPU. With `--device cpu` they talk over Gloo.
name: ddp
jobs:
  - name: ddp
    command: [torchrun, ddp.py]
    sweep: {grid: {gpus: [1, 2]}}
