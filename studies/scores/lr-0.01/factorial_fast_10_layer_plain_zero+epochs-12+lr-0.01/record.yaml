commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 1e47a8cf067bf5ba}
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
    optimiser: [0.622705, -3.540756, 3.72727]
    training tanh: [2.369465, 2.32563, 2.38449]
    training gelu: [2.275145, 2.33713, 2.301495]
    deletion at pre_norm: [0.8268437, 0.836657, 0.8374679]
    deletion at post_activation: [0.8216492, 0.8370451, 0.8370175]
    spike at pre_norm: [0.8179492, 0.8254425, 0.8313838]
    spike at post_activation: [0.8117131, 0.8276867, 0.8304851]
    noise at pre_norm: [0.8184738, 0.8353218, 0.8344376]
    noise at post_activation: [0.8165964, 0.8357014, 0.832059]
    accuracy: [0.169, 0.1519583, 0.1393854]
