# No stage depends on source files. `plan` executes a smoke run of each job, and a job reruns only if
# its settings, its data or the smoke run's fingerprint have changed: see records.py.
vars: [groups.yaml]

stages:
  plan:
    foreach: [classifiers, language, pretrained, validation]
    do:
      cmd: python -m stages.plan
      always_changed: true
      outs: ["data/plans/${item}"]

  group:
    foreach: ${groups}
    do:
      cmd: python -m stages.group
      deps: ["data/plans/classifiers/${item}.yaml"]
      outs:
        - scores/${item}: &in_git {cache: false, persist: true}

  gradients:
    cmd: python -m stages.gradients
    deps: [data/plans/classifiers/gradients.yaml]
    outs:
      - scores/gradients: *in_git

  language:
    cmd: python -m stages.language
    deps: [data/plans/language/language.yaml]
    outs:
      - scores/language: *in_git

  pretrained:
    foreach: ${pretrained.models}
    do:
      cmd: python -m stages.pretrained
      deps: ["data/plans/pretrained/${key}.yaml"]
      outs:
        - scores/pretrained/${key}: *in_git

  validation:
    foreach: ${validation}
    do:
      cmd: python -m stages.validation
      deps: ["data/plans/validation/${key}.yaml"]
      outs:
        - scores/validation/${key}: *in_git
