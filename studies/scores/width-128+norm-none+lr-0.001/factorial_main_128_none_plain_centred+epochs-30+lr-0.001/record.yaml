commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: ab86600622801a1b}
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
    optimiser: [0.96227, 0.545924, 1.272727]
    training tanh: [2.17268, 2.180775, 2.11711]
    training gelu: [2.159855, 2.168705, 2.123975]
    deletion at pre_norm: [0.7114198, 0.7204537, 0.6722121]
    deletion at post_activation: [0.7052926, 0.7147289, 0.6644428]
    spike at pre_norm: [0.6993198, 0.7089201, 0.6560878]
    spike at post_activation: [0.6986099, 0.7057481, 0.6549071]
    noise at pre_norm: [0.7271736, 0.7353813, 0.6958621]
    noise at post_activation: [0.722403, 0.7302144, 0.6890304]
    accuracy: [0.3843229, 0.4490625, 0.4450521]
