commit: 82344a3633e5
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: e615c2461cbfdaca}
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
      epochs: 60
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
      clamp: none
    distortions:
      jitter:
        levels: [0.0, 0.25, 0.5, 1.0, 2.0]
      quantize:
        levels: [0.0, 3.0, 4.0, 6.0, 8.0]
      bitflip:
        levels: [0.0, 1.0e-05, 0.0001, 0.001, 0.01]
      single_bit:
        levels: [0.0, 1.0]
    report: {baseline: gelu}
    units: false
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.35831, 2.294555, 2.322665]
    training gelu: [2.266075, 2.220215, 2.2046]
    jitter at pre_norm: [0.7614686, 0.7477175, 0.7392805]
    jitter at post_activation: [0.7624958, 0.7383222, 0.7271661]
    jitter at weights: [0.7816863, 0.7684073, 0.7451635]
    quantize at pre_norm: [0.7339616, 0.7147921, 0.7055398]
    quantize at post_activation: [0.735061, 0.7147779, 0.7063979]
    quantize at weights: [0.7320859, 0.7151052, 0.7058226]
    bitflip at pre_norm: [0.7331772, 0.7160062, 0.705157]
    bitflip at post_activation: [27.27113, 16.3429, 53.90985]
    bitflip at weights: [0.7574097, 0.7459492, 0.7695929]
    single_bit at pre_norm: [0.7358153, 0.7196087, 0.7056117]
    single_bit at post_activation: [27.92232, 40.9164, 27.90758]
    single_bit at weights: [0.7333189, 0.7143195, 0.7057066]
    accuracy: [0.31625, 0.3400245, 0.3384069]
