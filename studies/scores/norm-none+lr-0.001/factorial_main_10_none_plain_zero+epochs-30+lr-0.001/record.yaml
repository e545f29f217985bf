commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 8547c9f013653fa5}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 10, depth: 1, norm: none, bottleneck: null, init: pytorch, residual: false,
      heads: null, context: 64}
    train:
      seeds: 10
      epochs: 30
      batch_size: auto
      optimizer: adamw
      lr: 0.001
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
    optimiser: [0.96227, 0.545924, 1.272727]
    training tanh: [2.24984, 2.321565, 2.25335]
    training gelu: [2.263305, 2.32464, 2.276745]
    deletion at pre_norm: [0.7931379, 0.833585, 0.8067222]
    deletion at post_activation: [0.7928038, 0.8327423, 0.8044246]
    spike at pre_norm: [0.7736154, 0.825202, 0.7934889]
    spike at post_activation: [0.7720739, 0.8271376, 0.7924728]
    noise at pre_norm: [0.7834178, 0.8315595, 0.8072292]
    noise at post_activation: [0.7847047, 0.8337956, 0.8062538]
    accuracy: [0.221125, 0.1301979, 0.1821979]
