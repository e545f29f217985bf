commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 1d58898d440830cd}
plan:
  settings:
    activations: [tanh]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 40, norm: none, bottleneck: null, init: orthogonal, residual: false,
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
    training tanh: [2.22939, 2.234155, 2.201695]
    spike at pre_norm: [0.8641971, 0.8032922, 0.8075066]
    accuracy: [0.11, 0.13, 0.11]
