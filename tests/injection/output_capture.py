"""Capturing a model's outputs under each fault."""

import actstress


def capture_outputs(model, data, sites, distortions, masks=1, **options):
    """Run `stress`, and return the outputs of each scored pass except the first clean one."""
    outputs_by_pass = []

    def record_outputs(outputs, _):
        outputs_by_pass.append(outputs)
        return 0

    actstress.stress(model, data, sites, distortions, masks, metric=record_outputs, **options)
    return outputs_by_pass[1:]
