commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {seeds.csv: 561cb6c529c1557e, shapes.csv: 65bb4d4ad905ddca}
plan:
  settings:
    activations: [identity, sigmoid, tanh, hardtanh, asinh, softshrink, relu, relu1, relu_squared,
      leaky_relu, prelu, elu, gelu, gelu_approx, gelu_capped, silu, mish, dyt, swiglu, softmax]
    data:
      name: mnist
      sources: [bundled, mirrors]
      file: data/none
      label: null
      held_out: false
    model: {kind: mlp, width: 10, depth: 1, norm: layer, bottleneck: null, init: pytorch, residual: false,
      heads: null}
    train:
      seeds: 20
      epochs: 60
      batch_size: auto
      lr: 0.003
      schedule: constant
      weight_decay: 0.0
      dropout: 0.0
      mask: {distortion: noise, level: 0.0, site: pre_norm}
    evaluate:
      masks: 16
      sites: [pre_norm]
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
    shapes: true
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    optimiser: [0.886811, -0.362227, 1.818181]
    training identity: [2.419915, 2.36192, 2.37476]
    training sigmoid: [2.304565, 2.344135, 2.33453]
    training tanh: [2.322665, 2.327815, 2.332765]
    training hardtanh: [2.33383, 2.34938, 2.35631]
    training asinh: [2.339505, 2.346035, 2.35229]
    training softshrink: [2.293185, 2.307415, 2.27729]
    training relu: [2.281605, 2.348875, 2.30848]
    training relu1: [2.302625, 2.34127, 2.336965]
    training relu_squared: [2.251845, 2.423675, 2.32938]
    training leaky_relu: [2.280585, 2.34831, 2.307655]
    training prelu: [2.288675, 2.34122, 2.30491]
    training elu: [2.32156, 2.341325, 2.298735]
    training gelu: [2.26103, 2.33173, 2.295155]
    training gelu_approx: [2.261025, 2.33172, 2.295145]
    training gelu_capped: [2.285825, 2.330385, 2.317625]
    training silu: [2.24846, 2.325355, 2.284755]
    training mish: [2.250715, 2.3342, 2.28591]
    training dyt: [2.291775, 2.317205, 2.298075]
    training swiglu: [2.287565, 2.318375, 2.32232]
    training softmax: [2.29287, 2.32239, 2.3161]
    deletion at pre_norm: [0.8134728, 0.8455694, 0.8316406]
    spike at pre_norm: [0.8010265, 0.834184, 0.8163258]
    noise at pre_norm: [0.8083854, 0.8450647, 0.82991]
    accuracy: [0.1862385, 0.1309606, 0.1581412]
    likeness: [0.5289696, 0.6422828, 0.8318938]
