commit: 82344a3633e5
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: c3329c6a19719c68}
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
      clamp: layer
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
    jitter at pre_norm: [0.7615448, 0.7478483, 0.739334]
    jitter at post_activation: [0.7547339, 0.7377054, 0.7302202]
    jitter at weights: [0.7816772, 0.7684029, 0.7451556]
    quantize at pre_norm: [0.733963, 0.7147921, 0.7055398]
    quantize at post_activation: [0.7350619, 0.7147903, 0.706397]
    quantize at weights: [0.7320859, 0.7151052, 0.7058221]
    bitflip at pre_norm: [0.760417, 0.7475792, 0.7411706]
    bitflip at post_activation: [0.7353044, 0.7170313, 0.708458]
    bitflip at weights: [16.3461, 0.8005754, 0.8080051]
    single_bit at pre_norm: [0.7397927, 0.7196806, 0.7119457]
    single_bit at post_activation: [0.7332873, 0.7144369, 0.7058119]
    single_bit at weights: [0.7333189, 0.7143195, 0.7057066]
    accuracy: [0.3290686, 0.3502941, 0.3493137]
