commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: d271a8d34ad73e93}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: true
    model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
      epochs: 3
      batch_size: auto
      lr: 0.01
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 16
      sites: [pre_norm, post_activation]
      layer: -1
      fill: zero
      clamp: none
    distortions:
      spike:
        levels: [0.0]
    report: {baseline: gelu}
    units: false
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.622705, -3.540756, 3.72727]
    training tanh: [2.3836, 2.321565, 2.39606]
    training gelu: [2.28399, 2.318705, 2.322815]
    spike at pre_norm: [0.8175882, 0.8169379, 0.8463544]
    spike at post_activation: [0.8175882, 0.8169379, 0.8463544]
    accuracy: [0.2375, 0.1825, 0.1125]
