# Written from the arms in params.yaml. DVC makes stages for each group.
groups:
- default
- dropout-0.1
- level-0.5
- lr-0.001
- lr-0.01
- lr-0.03
- name-fashion_mnist
- norm-none
- width-128
- width-32
- width-32+depth-3+bottleneck-10
- width-32+depth-4+norm-none
- width-32+depth-40
- width-32+depth-40+init-xavier+residual
- width-32+depth-40+norm-none
- width-32+depth-40+norm-none+init-orthogonal
- width-32+norm-none
- width-512
