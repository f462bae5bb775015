# A model of your own, from gated.cpp. From the root of the checkout:
#
#   cmake -S jobs/custom-plugin -B jobs/custom-plugin/build -DCMAKE_PREFIX_PATH="$PWD/build"
#   cmake --build jobs/custom-plugin/build
#   packrun run jobs/custom-plugin/study.yaml
#   packrun results runs/custom-plugin --best val_loss
name: custom-plugin
plugin_path: [build]  # where gated.so is, relative to this file
jobs:
  - name: gated
    model: {plugin: gated}
    dataset: {plugin: synthetic, train: 2000, test: 500, val_fraction: 0.2}
    epochs: 4
    sweep:
      # A plugin's parameters are checked and swept like any other key. These two move together.
      zip:
        model.blocks: [1, 2, 4]
        model.width: [64, 48, 32]
