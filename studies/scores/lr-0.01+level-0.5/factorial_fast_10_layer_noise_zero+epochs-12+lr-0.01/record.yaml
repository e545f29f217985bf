commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: c01698c57135a2c1}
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
      heads: null, context: 64}
    train:
      seeds: 5
      epochs: 12
      batch_size: auto
      optimizer: adamw
      lr: 0.01
      schedule: constant
      weight_decay: 0.0
      max_grad_norm: null
      augment: []
      label_smoothing: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.5, site: pre_norm}
      adversarial: {epsilon: 0.0, steps: 7}
    evaluate:
      masks: 8
      sites: [pre_norm, post_activation]
      layer: -1
      fill: zero
      clamp: none
      examples: 2500
    distortions:
      deletion:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      spike:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      noise:
        levels: [0.0, 0.5, 1.0, 2.0, 3.0]
    report: {baseline: gelu, metric: auto}
    units: false
    shapes: false
    estimates: false
    rewrites: false
    keep_test_set: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.622705, -3.540756, 3.72727]
    training tanh: [2.35206, 2.323805, 2.362575]
    training gelu: [2.30735, 2.349395, 2.308865]
    deletion at pre_norm: [0.8263798, 0.8366858, 0.8376103]
    deletion at post_activation: [0.8241595, 0.8379916, 0.8376755]
    spike at pre_norm: [0.8206007, 0.8265075, 0.8321054]
    spike at post_activation: [0.8175343, 0.8289556, 0.8323128]
    noise at pre_norm: [0.8195357, 0.8346487, 0.834196]
    noise at post_activation: [0.8200146, 0.8371849, 0.8336948]
    accuracy: [0.1495, 0.1478333, 0.1313125]
