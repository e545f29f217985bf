commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: 0b9e666f0df55ba2}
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
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.35831, 2.294555, 2.322665]
    training gelu: [2.266075, 2.220215, 2.2046]
    deletion at pre_norm: [0.7682437, 0.754146, 0.7465776]
    deletion at post_activation: [0.7678043, 0.7535315, 0.7456721]
    spike at pre_norm: [0.7631969, 0.7491385, 0.7431753]
    spike at post_activation: [0.7620398, 0.7472462, 0.7426247]
    noise at pre_norm: [0.7762467, 0.7652261, 0.7619886]
    noise at post_activation: [0.7752182, 0.7638863, 0.7611497]
    accuracy: [0.3173333, 0.2910417, 0.3064375]
