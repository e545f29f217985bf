commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 2953c9be46c76f77}
plan:
  settings:
    activations: [gelu, tanh, gelu-tanh, tanh-gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 32, depth: 3, norm: layer, bottleneck: 10, init: pytorch, residual: false,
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
      layer: 0
      fill: zero
      clamp: none
    distortions:
      deletion:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      spike:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      noise:
        levels: [0.0, 0.5, 1.0, 2.0, 3.0]
    report: {baseline: gelu}
    units: false
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training gelu: [2.30565, 2.308855, 2.314105]
    training tanh: [2.30177, 2.299985, 2.358085]
    training gelu-tanh: [2.220405, 2.305985, 2.297755]
    training tanh-gelu: [2.33003, 2.29368, 2.373795]
    deletion at pre_norm: [0.8167588, 0.8251881, 0.8370203]
    spike at pre_norm: [0.7923226, 0.8138969, 0.8221175]
    noise at pre_norm: [0.8106835, 0.823645, 0.8362466]
    accuracy: [0.1825573, 0.1823385, 0.1404323]
