commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: c8f23ce3b59f99f7}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 128, depth: 1, norm: none, bottleneck: null, init: pytorch, residual: false,
      heads: null, context: 64}
    train:
      seeds: 10
      epochs: 12
      batch_size: auto
      optimizer: adamw
      lr: 0.001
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
    optimiser: [0.96227, 0.545924, 1.272727]
    training tanh: [2.17879, 2.189065, 2.130045]
    training gelu: [2.18385, 2.186805, 2.15237]
    deletion at pre_norm: [0.714972, 0.7162007, 0.6836089]
    deletion at post_activation: [0.7088386, 0.7096375, 0.673469]
    spike at pre_norm: [0.698985, 0.704426, 0.6597686]
    spike at post_activation: [0.7040546, 0.7021421, 0.6609391]
    noise at pre_norm: [0.7306604, 0.7321081, 0.7020625]
    noise at post_activation: [0.7264919, 0.7268444, 0.6960203]
    accuracy: [0.3915, 0.4550729, 0.4568125]
