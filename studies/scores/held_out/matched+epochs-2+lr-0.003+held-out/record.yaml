commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 15844ec3c7c361f9}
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
      epochs: 2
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
      spike:
        levels: [0.0]
    report: {baseline: gelu, metric: auto}
    units: false
    shapes: false
    estimates: false
    rewrites: false
    keep_test_set: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.351765, 2.32538, 2.36292]
    training gelu: [2.266075, 2.318945, 2.31773]
    spike at pre_norm: [0.7942323, 0.8151652, 0.8297315]
    spike at post_activation: [0.7942323, 0.8151652, 0.8297315]
    accuracy: [0.2125, 0.1725, 0.105]
