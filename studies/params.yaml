# docs/studies.md explains the keys.

arms: # each overrides the default params
  article:
    activations: &pair [tanh, gelu]
    epochs: [1, 3, 12, 30, 60, 150]
    evaluate: &two_sites {sites: [pre_norm, post_activation]}
  width_32: {activations: *pair, epochs: &medium [3, 12, 60], evaluate: *two_sites, model: {width: 32}}
  width_128: {activations: *pair, epochs: *medium, evaluate: *two_sites, model: {width: 128}}
  tuned: {activations: *pair, epochs: *medium, evaluate: *two_sites, tune: [0.001, 0.003, 0.01, 0.03]}
  # Prediction: with each seed matched on its own, Tanh still leads before the norm after 12 epochs.
  matched:
    activations: *pair
    epochs: *medium
    evaluate: {sites: [pre_norm, post_activation], masks: 8}
    match: true

  roster:
    activations: [identity, sigmoid, tanh, hardtanh, asinh, softshrink, relu, relu1, relu_squared,
      leaky_relu, prelu, elu, gelu, gelu_approx, gelu_capped, silu, mish, dyt, swiglu, softmax]
    epochs: &short_and_long [12, 60]
    shapes: true
  centred: {activations: *pair, epochs: *short_and_long, evaluate: {fill: centred}}
  units_10: {activations: *pair, epochs: *short_and_long, units: true, distortions: &clean {spike: {levels: 0}}}
  units_32: {activations: *pair, epochs: *short_and_long, units: true, distortions: *clean, model: {width: 32}}
  units_128: {activations: *pair, epochs: *short_and_long, units: true, distortions: *clean, model: {width: 128}}
  shifted:
    activations: [tanh, tanh_shifted, gelu]
    model: {width: 128}
    evaluate: {sites: post_activation}
    units: true

  faults:
    activations: *pair
    epochs: *short_and_long
    evaluate: {sites: &fault_sites [pre_norm, post_activation, weights], masks: 8}
    distortions: &faults {jitter: {}, quantize: {}, bitflip: {}, single_bit: {}}
  faults_clamped:
    activations: *pair
    epochs: *short_and_long
    evaluate: {sites: *fault_sites, masks: 8, clamp: layer}
    distortions: *faults
  wide_faults:
    activations: *pair
    epochs: *short_and_long
    model: {width: 128}
    evaluate: {sites: *fault_sites, masks: 2}
    distortions: *faults
  wide_faults_clamped:
    activations: *pair
    epochs: *short_and_long
    model: {width: 128}
    evaluate: {sites: *fault_sites, masks: 2, clamp: layer}
    distortions: *faults

  mlp:
    activations: *pair
    epochs: &early_and_late [1, 10]
    data: &fashion {name: fashion_mnist, sources: [/usr/share/datasets/fashion-mnist, mirrors]}
    evaluate: &few_masks {sites: [pre_norm, post_activation], masks: 4}
  cnn:
    activations: *pair
    epochs: *early_and_late
    data: *fashion
    model: {kind: cnn, width: 16, depth: 2}
    train: {seeds: 10}
    evaluate: *few_masks
  vit:
    activations: [tanh, gelu, dyt]
    epochs: *early_and_late
    data: *fashion
    model: {kind: vit, width: 32, depth: 2}
    train: {seeds: 10}
    evaluate: *few_masks

  width_512: {activations: *pair, evaluate: {sites: [pre_norm, post_activation], masks: 4}, model: {width: 512}}
  # Prediction: with no norm, Tanh still leads under every mask after 60 epochs.
  no_norm_tuned: {activations: *pair, epochs: *short_and_long, evaluate: *two_sites,
    model: {norm: none}, tune: [0.0001, 0.0003, 0.001, 0.003, 0.01]}

  shallow: {activations: [identity, tanh], model: {width: 32, norm: none}, distortions: *clean}
  four_linear: {activations: [identity], model: {width: 32, depth: 4, norm: none}, distortions: *clean}
  xavier+none:
    activations: [tanh]
    model: {width: 32, depth: 40, init: xavier, norm: none}
    distortions: *clean
  orthogonal+none:
    activations: [tanh]
    model: {width: 32, depth: 40, init: orthogonal, norm: none}
    distortions: *clean
  pytorch+layer: {activations: [tanh], model: {width: 32, depth: 40}, distortions: *clean}
  pytorch+none+residual: # no prediction
    activations: [tanh]
    model: {width: 32, depth: 40, norm: none, residual: true}
    distortions: *clean
  xavier+layer+residual:
    activations: [tanh]
    model: {width: 32, depth: 40, init: xavier, residual: true}
    distortions: *clean

  bottleneck:
    activations: &hybrids [gelu, tanh, gelu-tanh, tanh-gelu]
    model: &funnel {width: 32, depth: 3, bottleneck: 10}
  first_layer: {activations: *hybrids, model: *funnel, evaluate: {layer: 0}}
  many_seeds: {activations: [gelu, gelu-tanh], model: *funnel, train: {seeds: 220}, distortions: *clean}

  # Prediction: under a cosine schedule too, Tanh leads before the norm after 12 epochs, and by less
  # after 60.
  cosine: {activations: *pair, epochs: *medium, evaluate: *two_sites, train: {schedule: cosine}}

  # Prediction: before the norm, the estimate correlates with a network's robustness score at 0.8 or
  # more, accounts for at least half of the variance of the Tanh − GELU gap, and fades as that does.
  map_10_slow: &map {activations: *pair, epochs: *medium, evaluate: *two_sites, estimates: true,
    train: &slow {seeds: 5, lr: 0.001}}
  map_10: {<<: *map, train: &usual {seeds: 5}}
  map_10_fast: {<<: *map, train: &fast {seeds: 5, lr: 0.01}}
  map_32_slow: {<<: *map, train: *slow, model: {width: 32}}
  map_32: {<<: *map, train: *usual, model: {width: 32}}
  map_32_fast: {<<: *map, train: *fast, model: {width: 32}}
  map_128_slow: {<<: *map, train: *slow, model: {width: 128}}
  map_128: {<<: *map, train: *usual, model: {width: 128}}
  map_128_fast: {<<: *map, train: *fast, model: {width: 128}}

  # Prediction: adding 1 to Tanh's outputs ends its lead under deletion after the activation, and
  # centring both activations shrinks that lead. Jitter's gap does not move when 1 is added.
  rewritten: &rewritten
    activations: *pair
    evaluate: {sites: post_activation, masks: 8}
    distortions: {deletion: {}, spike: {}, noise: {}, jitter: {}}
    rewrites: true
  rewritten_wide: {<<: *rewritten, model: {width: 128}}

  # Prediction: at 3 bits before the norm, the winner depends on the quantiser.
  grids: &grids
    activations: *pair
    evaluate: *two_sites
    distortions:
      quantize: {levels: &bits [0, 6, 4, 3]}
      min_to_max: {function: studies.grids.MIN_TO_MAX, levels: *bits}
      symmetric: {function: studies.grids.SYMMETRIC, levels: *bits}
  grids_wide: {<<: *grids, model: {width: 128}}

# Every combination of width, norm, training (plain, or under `mask`) and fill (zero or centred).
# Predictions, for masks before the norm:
# 1. Training under noise raises the score of both activations in every cell.
# 2. With a norm, the gap between the two trained under noise is within 5 points after 30 epochs.
# 3. With no norm, Tanh leads in every cell under masks that scale the means, even if both are
#    trained under noise. Masks that spare the means remove over half of its plain lead.
# 4. Predictions 1 and 3 keep their signs at the higher rates.
factorial:
  shared:
    activations: *pair
    evaluate: {sites: [pre_norm, post_activation], masks: 8, examples: 2500}
  widths: [10, 128]
  mask: {distortion: noise, level: 0.5, site: pre_norm}
  recipes:
    # With a norm, the article's rate. With none, the highest at which every held-out trial of
    # `no_norm_tuned` learned.
    main: {rates: {layer: 0.003, none: 0.001}, epochs: [12, 30], seeds: 10}
    fast: {rates: {layer: 0.01, none: 0.003}, epochs: [12], seeds: 5}

gradients: # untrained networks, in every combination
  activations: [sigmoid, tanh, relu, gelu]
  init: [pytorch, xavier, he, orthogonal]
  norm: [none, layer, rms]
  residual: [false, true]
  width: 32
  depth: 40
  seeds: 20

# Language models trained with each activation. The verdict rules are in language/rules.py.
language:
  train:
    activations: [gelu, tanh, gelu_capped]
    layers: 2
    width: 64
    heads: 4
    context: 128
    periodic: 0.25 # the fraction of training windows that repeat, which trains copying
    batch_size: 16
    steps: 2000
    rates: [0.005, 0.01, 0.02, 0.04] # candidate learning rates, tuned per activation
  seeds: {tuning: 2, pilot: 6, fewest: 8, most: 32} # the pilot sets the seed count, from `fewest` to `most`
  stress:
    windows: 128 # the number of prompts from the test text
    spikes: [0.3, 0.7]

# Larger `language` settings for a GPU: `python -m stages.language_larger`. Omitted keys have their defaults.
larger_language:
  4x128:
    train: {layers: 4, width: 128, batch_size: 32, steps: 5000, rates: [0.001, 0.002, 0.004, 0.008]}
  nanogpt:
    train:
      layers: 6
      width: 384
      heads: 6
      context: 256
      periodic: 0
      batch_size: 64
      steps: 2200
      rates: [0.0005, 0.001, 0.002]
      dropout: 0.2
      weight_decay: 0.1
    seeds: {tuning: 1, pilot: 4, fewest: 8, most: 16}
    published_loss: 1.47

# Pretrained language models. The verdict rules are in src/actstress/language/loops/scores.py.
pretrained:
  models:
    distilgpt2: distilbert/distilgpt2
    gpt2: openai-community/gpt2
    smollm2: HuggingFaceTB/SmolLM2-135M-Instruct
  loops:
    prompts: 64
    spikes: [0.3, 0.9]
    caps: [99.99, 99.9, 99] # percentiles of a layer's clean magnitudes
    penalties: [1.01, 1.05, 1.2]

# Compares `actstress.sensitivity` with fault injection. We predict a median rank correlation of 0.9
# or more at mild levels. SmolLM2 was not used while the method was developed.
validation:
  resnet18:
    name: timm/resnet18.a1_in1k
    task: images
    examples: 24
    values: ["*act?"]
    weights: ["*conv?:weight", "*.downsample.0:weight", "fc:weight"]
  distilbert:
    name: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    task: sentiment
    examples: 16
    values: ["*.ffn.activation", "*.output_layer_norm", "*.out_lin"]
    weights: ["*_lin:weight", "*.lin?:weight"]
  distilgpt2:
    name: distilbert/distilgpt2
    task: next token
    examples: 8
    values: ["*.mlp.act", "*.ln_2", "*.attn.c_proj"]
    weights: ["*.c_*:weight"]
  smollm2:
    name: HuggingFaceTB/SmolLM2-135M-Instruct
    task: next token
    examples: 8
    values: ["*.mlp.act_fn"]
    weights: ["*.layers.*5.*_proj:weight"] # matches blocks 5, 15 and 25
