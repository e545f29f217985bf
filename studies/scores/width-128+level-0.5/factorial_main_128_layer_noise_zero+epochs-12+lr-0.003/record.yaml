commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: bfbc74b724e72e30}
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
      seeds: 10
      epochs: 12
      batch_size: auto
      optimizer: adamw
      lr: 0.003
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
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.32102, 2.28354, 2.285085]
    training gelu: [2.294055, 2.244305, 2.2251]
    deletion at pre_norm: [0.7753334, 0.7561289, 0.7502209]
    deletion at post_activation: [0.7723957, 0.7507287, 0.744757]
    spike at pre_norm: [0.7555411, 0.7378444, 0.7266071]
    spike at post_activation: [0.7656035, 0.7514046, 0.7364458]
    noise at pre_norm: [0.7757929, 0.7635362, 0.7582876]
    noise at post_activation: [0.7808674, 0.7607357, 0.7608395]
    accuracy: [0.3022396, 0.3343542, 0.3350521]
