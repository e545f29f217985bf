commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: a0dcfd8c3943cdc8}
plan:
  settings:
    activations: [tanh, gelu]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 512, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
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
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training tanh: [2.50628, 2.67617, 2.54255]
    training gelu: [2.14862, 2.195315, 2.223355]
    deletion at pre_norm: [0.7101662, 0.7660225, 0.7486107]
    deletion at post_activation: [0.6983205, 0.7683491, 0.7504851]
    spike at pre_norm: [0.6688734, 0.750646, 0.7369936]
    spike at post_activation: [0.6907886, 0.7607689, 0.7527033]
    noise at pre_norm: [0.7189439, 0.7692067, 0.7582928]
    noise at post_activation: [0.7182256, 0.771898, 0.7569255]
    accuracy: [0.3197708, 0.3134167, 0.3316667]
