commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: c83b6214665aec99}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: fashion_mnist
      sources: [/usr/share/datasets/fashion-mnist, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: cnn, width: 16, depth: 2, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 10
      epochs: 1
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
    training tanh: [2.03153, 2.03322, 2.09861]
    training gelu: [2.024595, 2.07306, 2.07499]
    deletion at pre_norm: [0.6137247, 0.6167899, 0.6629307]
    deletion at post_activation: [0.5944358, 0.5981881, 0.6525337]
    spike at pre_norm: [0.5335469, 0.5268156, 0.6003828]
    spike at post_activation: [0.54094, 0.5354768, 0.6062845]
    noise at pre_norm: [0.5967613, 0.6073756, 0.6715439]
    noise at post_activation: [0.5846307, 0.6093554, 0.6627277]
    accuracy: [0.50275, 0.5113542, 0.4321042]
