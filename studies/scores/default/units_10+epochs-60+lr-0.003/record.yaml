commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 05390991edc1fc1a, units.csv: 19b1f1fe939ea228}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
      epochs: 60
      batch_size: auto
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 16
      sites: [pre_norm]
      layer: -1
      fill: zero
      clamp: none
    distortions:
      spike:
        levels: [0.0]
    report: {baseline: gelu}
    units: true
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.322665, 2.327815, 2.332765]
    training gelu: [2.26103, 2.33173, 2.295155]
    spike at pre_norm: [0.781132, 0.8185343, 0.7966396]
    accuracy: [0.21, 0.2325, 0.195]
    concentration: [0.4560515, 0.480328, 0.5162085]
    worst_unit: [0.0325, 0.045, 0.0275]
    offset: [0.957684, 0.977209, 0.967006]
    dead: [0.0, 0.0, 0.0]
    saturated: [0.0025, 0.0, 0.0]
    sparsity: [0.347142, 0.3011579, 0.3937735]
