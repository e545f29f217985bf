commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 299b582e65a57515}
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
      fill: centred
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
    deletion at pre_norm: [0.8168299, 0.8229105, 0.83022]
    deletion at post_activation: [0.8162991, 0.8227837, 0.8299611]
    spike at pre_norm: [0.8103358, 0.8211219, 0.8267089]
    spike at post_activation: [0.8103364, 0.8210803, 0.8265013]
    noise at pre_norm: [0.8147489, 0.822554, 0.832281]
    noise at post_activation: [0.8149287, 0.8224578, 0.8321006]
    accuracy: [0.181875, 0.2156667, 0.1655208]
