# A small ResNet-8 on Fashion-MNIST, with the usual recipe, sized for two cores.
activations: [relu, gelu]

data:
  name: fashion_mnist
  file: data/none

model: {kind: resnet, depth: 1, width: 8, norm: batch, init: he}

train:
  seeds: 5
  epochs: 1
  batch_size: 128
  optimizer: sgd
  lr: 0.1
  schedule: cosine
  weight_decay: 0.0005
  augment: [crop, flip]

evaluate: {sites: [post_activation], layer: all, masks: 4, examples: 1000}

distortions:
  noise: {levels: [0, 0.1, 0.3]}
  quantize: {levels: [0, 6, 4], scheme: dynamic}
  gaussian_noise: {levels: [0, 0.05, 0.1]}
  blur: {levels: [0, 0.5, 1]}
  fgsm: {levels: [0, 0.01, 0.03]}

report: {baseline: relu}
