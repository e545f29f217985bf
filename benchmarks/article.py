"""The article's procedure as a plain script: one network at a time, one mask per seed and level."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from actstress.config.params import Params
from actstress.data.fetch import load_dataset
from actstress.distortions import sample_masks
from benchmarks.peers import TrainingJob, train_sequentially


@torch.no_grad()
def score_network(
    network: nn.Sequential, distort: Callable[[Tensor], Tensor], inputs: Tensor, labels: Tensor
) -> tuple[float, float]:
    """Return the accuracy in percent and the mean loss, with the first layer's output distorted."""
    logits = network[1:](distort(network[0](inputs)))
    loss = torch.nn.functional.cross_entropy(logits, labels).item()
    is_correct = (logits.argmax(1) == labels) & logits.sum(1).isfinite()
    return 100 * is_correct.float().mean().item(), loss


def main() -> None:
    params = Params()
    data = load_dataset(params.data)
    for activation in params.activations:
        job = TrainingJob(activation, params, data, torch.device("cpu"))
        networks = [job.build_network(weights) for weights in train_sequentially(job)]
        inputs, labels = job.load_split("test")
        for name, distortion_params in params.distortions.items():
            for level in distortion_params.levels:
                accuracies = []
                for seed, network in enumerate(networks):
                    masks = sample_masks(name, level, params.model.width, 1, seed)
                    mask = torch.from_numpy(masks[0]).float()
                    accuracy, _ = score_network(network, mask.mul, inputs, labels)
                    accuracies.append(accuracy)
                print(activation, name, level, np.mean(accuracies), np.std(accuracies))


if __name__ == "__main__":
    main()
