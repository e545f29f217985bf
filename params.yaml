# docs/params.md has the choices and the limits.
activations: [relu, tanh, gelu]

data:
  name: mnist # or fashion_mnist
  sources: [bundled, mirrors] # tried in order; also any directory or URL
  file: data/none # or your own .csv, .npz or directory of images; DVC needs a path here
  label: null # a CSV's column of labels: by default `label`, else the last
  held_out: false # score on a sixth of the training set instead, to choose settings by

model:
  kind: mlp # mlp, cnn, vit, or the dotted path of your builder
  width: 10 # units in a hidden layer
  depth: 1 # hidden layers
  norm: layer # layer, rms or none
  bottleneck: null # another width for the last hidden layer
  init: pytorch # pytorch, xavier, he, orthogonal or gpt2
  residual: false # skip connections around blocks that keep the width
  heads: null # of a ViT's attention: by default one for every 16 units

train:
  seeds: 20 # independent networks per activation
  epochs: 12
  batch_size: auto # a hundredth of the training set, from 4 to 512
  lr: 0.003 # Adam's learning rate
  schedule: constant # or cosine: a short warm-up, then down to a tenth
  weight_decay: 0 # decoupled, as in AdamW
  dropout: 0 # after each activation
  mask: {distortion: noise, level: 0, site: pre_norm} # train under masks; level 0 is off
  adversarial: {epsilon: 0, steps: 7} # train under attack; epsilon is a share of the input's range

evaluate:
  masks: 16 # per seed and level
  sites: [pre_norm] # pre_norm, post_norm, post_activation, weights
  layer: -1 # the hidden layer to distort, from 0; -1 is the last, and `all` is every one
  fill: zero # masks pull units to zero; `mean` fills deleted ones, `centred` spares all means
  clamp: none # keep activations in their training range: none, layer or unit
  examples: null # score only this many test examples, the same ones throughout

# Also jitter, quantize, bitflip, single_bit, prune and your own. Of the input: gaussian_noise,
# impulse_noise, blur, contrast, brightness, rotation, fgsm and pgd.
# quantize takes a `scheme`: static, per_tensor, dynamic, group, fp8, mx or nvfp4.
distortions:
  deletion: {levels: [0, 0.3, 0.5, 0.7, 0.9]} # share of units deleted
  spike: {levels: [0, 0.3, 0.5, 0.7, 0.9]} # share of energy on one unit
  noise: {levels: [0, 0.5, 1, 2, 3]} # SD of the log multiplier

report:
  baseline: gelu # what the other activations are compared with
  metric: accuracy # accuracy, loss or ece
