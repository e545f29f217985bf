commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: f157734e58d82d32}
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
    training tanh: [2.365825, 2.34113, 2.320895]
    training gelu: [2.320795, 2.2887, 2.256925]
    deletion at pre_norm: [0.7971771, 0.8015457, 0.7902723]
    deletion at post_activation: [0.7951963, 0.8004188, 0.7862588]
    spike at pre_norm: [0.779324, 0.7969174, 0.7655781]
    spike at post_activation: [0.7910446, 0.8066663, 0.7807839]
    noise at pre_norm: [0.8002674, 0.804859, 0.7904588]
    noise at post_activation: [0.8063248, 0.8059724, 0.7942803]
    accuracy: [0.2194271, 0.2144167, 0.1974792]
