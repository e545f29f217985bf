commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 39a2fb8c5dfc6d81}
plan:
  settings:
    activations: [identity]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 4, norm: none, bottleneck: null, init: pytorch, residual: false,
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
    units: false
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training identity: [2.218015, 2.258075, 2.244875]
    spike at pre_norm: [0.718542, 0.7615252, 0.7464747]
    accuracy: [0.39, 0.355, 0.375]
