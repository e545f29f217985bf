commit: 82344a3633e5
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 17f70e7a98184715}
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
    training tanh: [2.322665, 2.327815, 2.332765]
    training gelu: [2.26103, 2.33173, 2.295155]
    jitter at pre_norm: [0.7995979, 0.8321661, 0.8132322]
    jitter at post_activation: [0.7951614, 0.8354904, 0.8116875]
    jitter at weights: [0.8042109, 0.8425567, 0.8217012]
    quantize at pre_norm: [0.7804171, 0.8192457, 0.7966042]
    quantize at post_activation: [0.7809895, 0.8190127, 0.7969943]
    quantize at weights: [0.7806887, 0.8185581, 0.7963516]
    bitflip at pre_norm: [0.7842891, 0.8216236, 0.8000069]
    bitflip at post_activation: [0.7821532, 0.8194648, 0.7979067]
    bitflip at weights: [26.82015, 32.17435, 32.39363]
    single_bit at pre_norm: [0.7842588, 0.8210551, 0.7994524]
    single_bit at post_activation: [0.7817209, 0.8192284, 0.7975172]
    single_bit at weights: [0.7811813, 0.8185299, 0.7969686]
    accuracy: [0.2019792, 0.1982475, 0.1812623]
