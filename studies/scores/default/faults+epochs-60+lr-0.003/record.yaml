commit: 82344a3633e5
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: a2e0746f7ebec56b}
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
      epochs: 60
      batch_size: auto
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 8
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
    training tanh: [2.322665, 2.327815, 2.332765]
    training gelu: [2.26103, 2.33173, 2.295155]
    jitter at pre_norm: [0.7996428, 0.8321648, 0.8133046]
    jitter at post_activation: [0.8021396, 0.8446561, 0.8165656]
    jitter at weights: [0.8043052, 0.8425741, 0.8217297]
    quantize at pre_norm: [0.7804135, 0.8192457, 0.7966042]
    quantize at post_activation: [0.7810353, 0.8187609, 0.7967898]
    quantize at weights: [0.7806887, 0.8185585, 0.7963516]
    bitflip at pre_norm: [0.778778, 0.8208533, 0.7972909]
    bitflip at post_activation: [40.61227, 12.47252, 27.50586]
    bitflip at weights: [20.24239, 20.24439, 32.39363]
    single_bit at pre_norm: [0.781132, 0.8185343, 0.7966396]
    single_bit at post_activation: [0.781132, 0.8185343, 28.18563]
    single_bit at weights: [0.7811813, 0.818531, 0.7969686]
    accuracy: [0.2012806, 0.1979044, 0.1811765]
