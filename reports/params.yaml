activations: [relu, tanh, gelu]
data:
  name: mnist
  sources: [bundled, mirrors]
  file: data/none
  label: null
  held_out: false
model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
  heads: null, context: 64}
train:
  seeds: 20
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
  masks: 16
  sites: [pre_norm]
  layer: -1
  fill: zero
  clamp: none
  examples: null
distortions:
  deletion:
    levels: [0.0, 0.3, 0.5, 0.7, 0.9]
  spike:
    levels: [0.0, 0.3, 0.5, 0.7, 0.9]
  noise:
    levels: [0.0, 0.5, 1.0, 2.0, 3.0]
report: {baseline: gelu, metric: accuracy}
