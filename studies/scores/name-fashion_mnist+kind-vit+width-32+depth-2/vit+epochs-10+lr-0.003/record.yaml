commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: a7cd2a6a8a147650}
plan:
  settings:
    activations: [tanh, gelu, dyt]
    data:
      name: fashion_mnist
      sources: [/usr/share/datasets/fashion-mnist, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: vit, width: 32, depth: 2, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 10
      epochs: 10
      batch_size: auto
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 4
      sites: [pre_norm, post_activation]
      layer: -1
      fill: zero
      clamp: none
    distortions:
      deletion:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      spike:
        levels: [0.0, 0.3, 0.5, 0.7, 0.9]
      noise:
        levels: [0.0, 0.5, 1.0, 2.0, 3.0]
    report: {baseline: gelu}
    units: false
    shapes: false
  data: c59f468a-bad3541b-5b4141f0-0402a96d
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.378495, 2.377795, 2.33613]
    training gelu: [2.370635, 2.355875, 2.33856]
    training dyt: [2.37362, 2.377265, 2.340285]
    deletion at pre_norm: [0.82434, 0.8110161, 0.8138224]
    deletion at post_activation: [0.8254497, 0.81136, 0.8130145]
    spike at pre_norm: [0.824801, 0.8091983, 0.8112787]
    spike at post_activation: [0.8221256, 0.8114904, 0.813168]
    noise at pre_norm: [0.8245024, 0.8115009, 0.8144564]
    noise at post_activation: [0.8247661, 0.8108693, 0.8138737]
    accuracy: [0.1872639, 0.1609306, 0.1587222]
