commit: d6d4c05c1241
processor: 2 cores of Intel(R) Xeon(R) Processor (AVX512)
torch: 2.16.0
files: {seeds.csv: dda8906614e200b2}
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
    training tanh: [2.24915, 2.353705, 2.263095]
    training gelu: [2.256585, 2.33089, 2.25941]
    deletion at pre_norm: [0.7905521, 0.8234837, 0.7891354]
    deletion at post_activation: [0.7858571, 0.8231277, 0.7851543]
    spike at pre_norm: [0.7622996, 0.8201616, 0.7696985]
    spike at post_activation: [0.7597777, 0.8192324, 0.7664746]
    noise at pre_norm: [0.7778419, 0.8232485, 0.7974205]
    noise at post_activation: [0.7758911, 0.8224997, 0.7945919]
    accuracy: [0.2215625, 0.1220833, 0.1451562]
