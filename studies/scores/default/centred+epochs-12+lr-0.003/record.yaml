commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: a37161f8c700b468}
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
      fill: centred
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
    training tanh: [2.322665, 2.327815, 2.332765]
    training gelu: [2.26103, 2.33173, 2.295155]
    deletion at pre_norm: [0.7991502, 0.8234403, 0.8084212]
    spike at pre_norm: [0.7895887, 0.8208156, 0.8023451]
    noise at pre_norm: [0.7946125, 0.823255, 0.8086357]
    accuracy: [0.1821229, 0.2038125, 0.1800833]
