commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: c46bb760dfd81665}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: fashion_mnist
      sources: [/usr/share/datasets/fashion-mnist, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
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
    training tanh: [2.322665, 2.327815, 2.332765]
    training gelu: [2.26103, 2.33173, 2.295155]
    deletion at pre_norm: [0.8088757, 0.8355139, 0.8256182]
    deletion at post_activation: [0.8044614, 0.8354392, 0.8218111]
    spike at pre_norm: [0.7867283, 0.8240412, 0.8039114]
    spike at post_activation: [0.7854798, 0.8264364, 0.8053738]
    noise at pre_norm: [0.7963644, 0.8319532, 0.8151075]
    noise at post_activation: [0.7915472, 0.8335116, 0.8130792]
    accuracy: [0.2070417, 0.154375, 0.15475]
