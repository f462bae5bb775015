# Every way in which `from.best` makes ids. It is for the fake worker, with $FAKE_SCORES.
x-best: &best {best: "max:test_score"}
x-mean: &mean {best: "max:test_score", mean_over: [seed]}
defaults: {model: mlp, dataset: synthetic, optimizer: sgd}
jobs:
  - name: search
    sweep: {grid: {optimizer.lr: [0.1, 0.2, 0.3, 0.4], model.percent: [1, 2], seed: [0, 1]}}
  - {name: best, task: eval, from: {job: search, <<: *best}}
  - {name: refit, from: {job: search, <<: *mean}}
  - {name: child, from: refit, sweep: {grid: {epochs: [2, 3]}}}
  - {name: grandchild, task: eval, from: child}

  # Further stages, which take settings or weights.
  - name: second
    from: {job: search, <<: *mean}
    sweep: {grid: {optimizer.momentum: [0.5, 0.6, 0.7], seed: [2, 3]}}
  - {name: third, from: {job: second, <<: *mean}, sweep: {grid: {batch_size: [8, 16]}}}
  - {name: longer, from: {job: search, <<: *best}, sweep: {grid: {optimizer.lr: [0.01, 0.02]}}}
  - {name: longest, from: {job: [longer, third], <<: *best}, sweep: {grid: {seed: [4, 5]}}}
  - {name: again, from: {job: longest, <<: *mean}}

  # These collide with earlier ones, and are hashed again.
  - {name: best twin, task: eval, from: {job: search, <<: *best}}
  - {name: refit twins, from: {job: search, <<: *mean}, sweep: {grid: {share: [auto, never]}}}
  - {name: child twin, from: refit, epochs: 3}
  - {name: third twin, from: {job: second, <<: *mean}, batch_size: 16}
  - {name: other seeds, sweep: {grid: {optimizer.lr: [0.3, 0.4], model.percent: [1], seed: [7, 8]}}}
  - {name: other refit, from: {job: other seeds, <<: *mean}}
  - {name: best of both, task: eval, from: {job: [search, other seeds], <<: *best}}

  # A placeholder is named for the first winner that leaves it a job.
  - name: choosy
    from: {job: search, <<: *mean}
    sweep:
      grid: {epochs: [4, 5]}
      exclude: [{optimizer.lr: 0.1, epochs: 4}, {optimizer.lr: 0.2, model.percent: 1}]

  - {name: scaled, sweep: {grid: {dataset.normalize: [none, standard]}}}
  - {name: across, task: eval, from: {job: scaled, <<: *best, across: [dataset.normalize]}}
