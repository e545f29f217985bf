commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
plan:
  settings:
    activations: [gelu]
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
      masks: 2
      sites: [pre_norm, post_activation, weights]
      layer: -1
      fill: zero
      clamp: layer
    distortions:
      jitter:
        levels: [0.0, 0.25, 0.5, 1.0, 2.0]
      quantize:
        levels: [0.0, 2.0, 3.0, 4.0, 8.0]
      bitflip:
        levels: [0.0, 1.0e-05, 0.0001, 0.001, 0.01]
    report: {baseline: gelu}
    units: false
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    training gelu: [2.266075, 2.220215, 2.2046]
    jitter at pre_norm: [0.7590046, 0.7477695, 0.742102]
    jitter at post_activation: [0.7424654, 0.7305122, 0.7216834]
    jitter at weights: [0.7659712, 0.7687303, 0.723718]
    quantize at pre_norm: [0.7288879, 0.7140007, 0.6938006]
    quantize at post_activation: [0.7259681, 0.7049022, 0.6894886]
    quantize at weights: [0.72642, 0.7080219, 0.6961326]
    bitflip at pre_norm: [0.7555382, 0.742471, 0.7346274]
    bitflip at post_activation: [0.7281106, 0.7096202, 0.6999116]
    bitflip at weights: [16.54345, 0.798203, 0.806004]
    accuracy: [0.4028889, 0.4195556, 0.417]
