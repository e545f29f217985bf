commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {norms.csv: 4fa196adaed7f03f}
plan:
  settings:
    activations: [sigmoid, tanh, relu, gelu]
    init: [pytorch, xavier, he, orthogonal]
    norm: [none, layer, rms]
    residual: [false, true]
    width: 32
    depth: 40
    seeds: 20
  data: ba891046-65a50cbb-0fa7898d-ff7bcfd4
  fingerprint:
    gradient gelu: [-1.441832, -1.487132, -1.490343]
    gradient relu: [-1.407031, -1.472006, -1.470693]
    gradient sigmoid: [-2.156518, -2.217971, -2.220586]
    gradient tanh: [-1.393638, -1.444298, -1.411517]
