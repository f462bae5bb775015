# Does a wider network or dropout help, or is the difference only luck? Each setting runs with five seeds.
#
#   packrun run jobs/seeds.yaml
#   packrun results runs/seeds --group-by model.hidden,model.dropout --metric test_accuracy
datasets:
  blobs: {plugin: synthetic, train: 500, test: 1000, shape: [64]}
jobs:
  - name: mlp
    model: {plugin: mlp}
    dataset: blobs
    epochs: 10
    sweep:
      grid:
        model.hidden: [[16], [128]]
        model.dropout: [0, 0.5]
        # The seed sets the first weights, the order of the samples and dropout, but never the data.
        # Raise the 5 and run again: only the new seeds run.
        seed: {range: [0, 5]}
      # So narrow a layer cannot spare half of its units.
      exclude:
        - {model.hidden: [16], model.dropout: 0.5}
