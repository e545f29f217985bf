commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 5d9e74631e4d5f14}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: true
    model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null, context: 64}
    train:
      seeds: 20
      epochs: 48
      batch_size: auto
      optimizer: adamw
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      max_grad_norm: null
      augment: []
      label_smoothing: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
      adversarial: {epsilon: 0.0, steps: 7}
    evaluate:
      masks: 8
      sites: [pre_norm, post_activation]
      layer: -1
      fill: zero
      clamp: none
      examples: null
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
    keep_test_set: true
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.351765, 2.32538, 2.36292]
    training gelu: [2.266075, 2.318945, 2.31773]
    deletion at pre_norm: [0.8180656, 0.8375217, 0.8448528]
    deletion at post_activation: [0.8110276, 0.8363592, 0.8446805]
    spike at pre_norm: [0.8064327, 0.8235835, 0.8344933]
    spike at post_activation: [0.79801, 0.8263526, 0.8354084]
    noise at pre_norm: [0.8105346, 0.8347345, 0.8386734]
    noise at post_activation: [0.8067323, 0.8349146, 0.8351981]
    accuracy: [0.1893542, 0.1397083, 0.1079271]
