commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 51629f1de81d6494}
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
      seeds: 5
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
    training tanh: [2.23803, 2.3302, 2.260655]
    training gelu: [2.285995, 2.343445, 2.2901]
    deletion at pre_norm: [0.7856352, 0.8348584, 0.8042823]
    deletion at post_activation: [0.7807862, 0.8378794, 0.8028266]
    spike at pre_norm: [0.7548562, 0.8221214, 0.7825013]
    spike at post_activation: [0.7561549, 0.8292174, 0.787508]
    noise at pre_norm: [0.76879, 0.8293979, 0.8012536]
    noise at post_activation: [0.7677656, 0.838077, 0.8063442]
    accuracy: [0.2805833, 0.1153958, 0.164375]
