commit: 1b9c638
processor: 2 cores of AMD EPYC (AVX512)
torch: 2.14.1
files: {choices.json: f212f4dbba03df1c, models.csv: be7575fd22f478fb, pilot.csv: 51d82f4d00b919f3,
  rates.csv: e2d2d5ed07952d4c, samples.csv: 7bbb6375d67fe72e, scores.csv: 5070c87823b8af8d}
plan:
  settings:
    train:
      activations: [gelu, tanh, gelu_capped]
      layers: 2
      width: 64
      heads: 4
      context: 128
      periodic: 0.25
      batch_size: 16
      steps: 2000
      rates: [0.005, 0.01, 0.02, 0.04]
      dropout: 0
      weight_decay: 0
    seeds: {tuning: 2, pilot: 6, fewest: 8, most: 32}
    stress:
      windows: 128
      spikes: [0.3, 0.7]
    published_loss: null
  data: 86c4e6aa9db7c042
  fingerprint:
    training optimiser: [0.71038, -0.758993, 2.100996]
    training rates: [3.76337, 3.7634, 3.76416]
    training gelu: [3.516655, 3.497605, 3.512785]
    training tanh: [3.52372, 3.50377, 3.51469]
    training gelu_capped: [3.5168, 3.497675, 3.51285]
    repetition, real text: [0.0, 0.0, 0.0]
    repetition, greedy: [88.8889, 81.4815, 77.7778]
    repetition, low temperature: [0.0, 0.0, 0.0]
    chance: [2.766074, 2.933618, 2.856342]
    self-reinforcement: [0.001754224, 0.004870463, 0.0009674494]
    repetition after repeats: [0.0, 0.0, 0.0]
    loss rise after repeats: [0.0009694094, 0.008865287, 0.001517672]
    repetition after noise: [0.0, 0.0, 0.0]
    loss rise after noise: [-0.001145594, 0.00189697, -0.0006939782]
    repetition under spike at pre_activation: [0.0, 0.0, 0.0]
    loss rise under spike at pre_activation: [0.0005620901, 0.001435482, 0.001020209]
    repetition under spike at post_activation: [0.0, 0.0, 0.0]
    loss rise under spike at post_activation: [0.001266571, 0.002987277, 0.0002259596]
    repetition under spike at residual: [0.0, 0.0, 0.0]
    loss rise under spike at residual: [0.02105871, 0.0304821, 0.02670546]
    texts for real text: [632.0, 632.0, 632.0, 632.0, 632.0, 632.0]
    texts for repetition, greedy: [150.0, 150.0, 150.0, 150.0, 150.0, 150.0]
    texts for repetition, low temperature: [553.0, 425.0, 553.0, 482.0, 425.0, 482.0]
    texts for repetition after repeats: [553.0, 425.0, 553.0, 482.0, 425.0, 482.0]
    texts for repetition after noise: [553.0, 425.0, 553.0, 482.0, 425.0, 482.0]
    texts for repetition under spike at pre_activation: [373.0, 412.0, 553.0, 482.0, 412.0, 482.0]
    texts for repetition under spike at post_activation: [277.0, 425.0, 277.0, 482.0, 425.0, 482.0]
    texts for repetition under spike at residual: [554.0, 745.0, 554.0, 868.0, 745.0, 868.0]
