# Train a new head for a pretrained ResNet-18, on a folder of photos with a sub-folder per class.
# `python jobs/studies/make_data.py --small FOLDER` makes up data for it.
# It is sized for a GPU. On a CPU, add dataset.resize=40 dataset.crop=32 epochs=1.
#
#   DATA=FOLDER packrun run jobs/fine-tune.yaml
#   packrun results runs/fine-tune --group-by optimizer.lr --best val_f1_macro
datasets:
  photos:
    plugin: images
    train: {path: "${DATA}/photos/train"}
    val: {path: "${DATA}/photos/val"}
    # As ImageNet's weights expect.
    resize: 256
    crop: 224
    normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
jobs:
  - name: head
    model: {plugin: resnet, depth: 18}
    dataset: photos
    weights: ${DATA}/resnet18.pt  # torchvision's or timm's
    weights_skip: [fc.*]          # the file's head is for other classes
    trainable: [fc.*]             # all else, batch norm's statistics too, stays as it was loaded
    augment: {flip: true}
    batch_size: 32
    epochs: 5
    metrics: [f1_macro]
    save: {weights: best}
    sweep:
      grid: {optimizer.lr: [3e-4, 1e-3, 3e-3, 1e-2], seed: [0, 1]}
