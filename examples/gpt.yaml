# A small GPT on Tiny Shakespeare, sized for two cores.
activations: [gelu, relu_squared, swiglu]

data:
  file: studies/language/tinyshakespeare.txt

model: {kind: gpt, depth: 2, width: 64, heads: 4, context: 64, init: gpt2}

train:
  seeds: 5
  epochs: 2
  batch_size: 16
  lr: 0.005
  schedule: cosine
  weight_decay: 0.1
  max_grad_norm: 1

evaluate: {sites: [post_activation], layer: all, masks: 4, examples: 500}

distortions:
  noise: {levels: [0, 0.5, 1]}
  prune: {levels: [0, 0.7, 0.9]}
  quantize: {levels: [0, 8, 4], scheme: mx}

report: {baseline: gelu}
