commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 23d5d10152b8a591, units.csv: 06df2f0dfc59f594}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 128, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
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
    training tanh: [2.35831, 2.294555, 2.322665]
    training gelu: [2.266075, 2.220215, 2.2046]
    spike at pre_norm: [0.7332879, 0.7142976, 0.7056117]
    accuracy: [0.3825, 0.415, 0.405]
    concentration: [0.526192, 0.4924445, 0.5094515]
    worst_unit: [0.0175, 0.03, 0.02]
    offset: [0.974293, 0.9707075, 0.969125]
    dead: [0.0, 0.0, 0.0]
    saturated: [0.00205078, 0.000214844, 0.00371094]
    sparsity: [0.3247095, 0.3404675, 0.3232255]
