commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: c115af7b65448d87, units.csv: e401f11857f75491}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
      epochs: 12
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
    training tanh: [2.28932, 2.25184, 2.32173]
    training gelu: [2.218615, 2.249365, 2.251255]
    spike at pre_norm: [0.7538586, 0.7529867, 0.7767369]
    accuracy: [0.315, 0.265, 0.3425]
    concentration: [0.537049, 0.516842, 0.4474085]
    worst_unit: [0.03, 0.03, 0.0325]
    offset: [0.9591725, 0.958086, 0.966091]
    dead: [0.0, 0.0, 0.0]
    saturated: [0.001875, 0.001171875, 0.0025]
    sparsity: [0.3677285, 0.364773, 0.374411]
