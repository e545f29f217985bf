# ResNet-20 on CIFAR-10, for a GPU. The recipe is He et al.'s (arXiv:1512.03385, section 4.2),
# except that momentum is Nesterov's and the pixels are scaled to -1 to 1.
activations: [relu, gelu, silu]

data:
  name: cifar10
  file: data/none

model: {kind: resnet, depth: 3, width: 16, norm: batch, init: he}

train:
  seeds: 5
  epochs: 164 # their 64,000 steps
  batch_size: 128
  optimizer: sgd
  lr: 0.1
  schedule: step
  weight_decay: 0.0001
  augment: [crop, flip]

evaluate: {sites: [post_activation], layer: all, masks: 16}

distortions:
  noise: {levels: [0, 0.1, 0.3]}
  quantize: {levels: [0, 8, 6, 4], scheme: dynamic}
  gaussian_noise: {levels: [0, 0.04, 0.08]}
  blur: {levels: [0, 0.5, 1]}
  pgd: {levels: [0, 0.001961, 0.003922]} # 0.5/255 and 1/255

report: {baseline: relu}
