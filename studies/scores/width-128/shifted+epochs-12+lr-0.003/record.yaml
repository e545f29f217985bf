commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: c2a7414fe0c54f1e, units.csv: 40d1aa84283376f0}
plan:
  settings:
    activations: [tanh, tanh_shifted, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 128, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
      epochs: 12
      batch_size: auto
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 16
      sites: [post_activation]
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
    units: true
    shapes: false
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.35831, 2.294555, 2.322665]
    training tanh_shifted: [2.233345, 2.183095, 2.17051]
    training gelu: [2.266075, 2.220215, 2.2046]
    deletion at post_activation: [0.7725195, 0.7575606, 0.7473215]
    spike at post_activation: [0.7694425, 0.7543169, 0.7381575]
    noise at post_activation: [0.7800275, 0.7668018, 0.7621062]
    accuracy: [0.2793264, 0.3188403, 0.3433472]
    concentration: [0.5542543, 0.521699, 0.5348437]
    worst_unit: [0.01666667, 0.02666667, 0.01666667]
    offset: [0.9727293, 0.966757, 0.9650633]
    dead: [0.04166667, 0.059896, 0.06770833]
    saturated: [0.001367187, 0.0001432293, 0.00247396]
    sparsity: [0.4041917, 0.4080247, 0.392313]
