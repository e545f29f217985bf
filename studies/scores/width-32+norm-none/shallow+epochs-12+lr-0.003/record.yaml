commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 1e4b978075f33d45}
plan:
  settings:
    activations: [identity, tanh]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 1, norm: none, bottleneck: null, init: pytorch, residual: false,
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
    training identity: [2.462575, 2.318325, 2.24525]
    training tanh: [2.27736, 2.231215, 2.23029]
    spike at pre_norm: [0.7461521, 0.6615715, 0.6565108]
    accuracy: [0.395, 0.4575, 0.3425]
