stages:
  task: # so that `download` reruns only if the model starts to read the data differently
    cmd: python -m stages.task
    params: [model]
    deps:
      - src/actstress/__init__.py
      - src/actstress/models/params.py
      - src/actstress/pipeline/stage.py
      - src/actstress/support
      - stages/__init__.py
      - stages/task.py
    outs:
      - stages/task.json: {cache: false}

  download:
    cmd: python -m stages.download
    params: [data]
    deps:
      - ${data.file}
      - src/actstress/__init__.py
      - src/actstress/data
      - src/actstress/pipeline/stage.py
      - src/actstress/support
      - stages/__init__.py
      - stages/download.py
      - stages/task.json
    outs: [data/raw/info.json, data/raw/arrays.safetensors] # not the directory: DVC would empty it

  check:
    cmd: python -m stages.check
    always_changed: true # it has to notice an edit to a plug-in, wherever that is installed
    deps: [data/raw/info.json, data/raw/arrays.safetensors]
    outs:
      - stages/plans: {cache: false, persist: true}

  train:
    foreach: ${activations}
    do:
      cmd: python -m stages.train
      params: [model, train]
      deps:
        - data/raw/info.json
        - data/raw/arrays.safetensors
        - src/actstress/__init__.py
        - src/actstress/activations
        - src/actstress/data/dataset.py
        - src/actstress/data/info.py
        - src/actstress/data/scaling.py
        - src/actstress/distortions
        - src/actstress/kernels
        - src/actstress/models
        - src/actstress/pipeline/stage.py
        - src/actstress/support
        - src/actstress/training
        - stages/__init__.py
        - stages/plans/checked.json # so that no name, such as `a/../..`, gets past `check`
        - stages/plans/train@${item}.json
        - stages/train.py
      outs: ["data/checkpoints/${item}"]

  evaluate:
    foreach: ${distortions}
    do:
      cmd: python -m stages.evaluate
      params: [activations, model, train, evaluate, "distortions.${key}"]
      deps:
        - data/checkpoints
        - data/raw/info.json
        - data/raw/arrays.safetensors
        - src/actstress/__init__.py
        - src/actstress/activations
        - src/actstress/data/dataset.py
        - src/actstress/data/info.py
        - src/actstress/data/scaling.py
        - src/actstress/distortions
        - src/actstress/evaluation
        - src/actstress/experiments/checkpoint_set.py
        - src/actstress/experiments/scoring.py
        - src/actstress/injection
        - src/actstress/models
        - src/actstress/pipeline/stage.py
        - src/actstress/support
        - src/actstress/training/params.py
        - stages/__init__.py
        - stages/evaluate.py
        - stages/plans/evaluate@${key}.json
      outs: ["data/scores/${key}.csv"]

  report:
    cmd: python -m stages.report
    params: [activations, data, model, train, evaluate, distortions, report]
    deps:
      - data/checkpoints
      - data/raw/info.json
      - data/raw/arrays.safetensors
      - data/scores
      - src/actstress
      - stages/__init__.py
      - stages/plans/report.json
      - stages/report.py
    outs:
      - reports: {cache: false, persist: true} # in git, and kept when the stage fails

metrics: [reports/metrics.json]

plots:
  - accuracy:
      template: .dvc/plots/accuracy.json
      x: level
      y: {reports/summary.csv: mean}
