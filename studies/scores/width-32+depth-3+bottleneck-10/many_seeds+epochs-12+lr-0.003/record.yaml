commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: f961f13eefd92be4}
plan:
  settings:
    activations: [gelu, gelu-tanh]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 3, norm: layer, bottleneck: 10, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 220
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
    training gelu: [2.30565, 2.308855, 2.314105]
    training gelu-tanh: [2.220405, 2.305985, 2.297755]
    spike at pre_norm: [0.7614694, 0.8125044, 0.7908242]
    accuracy: [0.2575, 0.2425, 0.25]
