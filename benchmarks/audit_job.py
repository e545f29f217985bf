"""Run one default audit of a pretrained model, and print its seconds as the last line.

The arguments are the job, the directory from which actstress must be imported, and the device.
It uses only the public interface, so that it runs on the code of an earlier revision too.
"""

import sys
import tempfile
import time
from pathlib import Path

import timm
import torch
from sklearn.datasets import load_sample_images
from torchvision.transforms import v2

import actstress
from actstress.cli import app

TEXT_PATH = Path(__file__).parents[1] / "studies/language/tinyshakespeare.txt"
IMAGE_COUNT = 1024


def time_resnet_audit(output_directory: str, device: str) -> float:
    """Time the example in docs/audit.md, without loading the model or the images."""
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).to(device)
    photos = [torch.tensor(photo).permute(2, 0, 1) / 255 for photo in load_sample_images().images]
    crop = v2.RandomResizedCrop(224)
    normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    torch.manual_seed(0)
    images = [normalize(crop(photos[index])) for index in torch.randint(2, (IMAGE_COUNT,))]
    batches = torch.stack(images).split(32)
    start_time = time.perf_counter()
    actstress.audit(model, batches, output_directory)
    return time.perf_counter() - start_time


def time_llm_command(output_directory: str, device: str) -> float:
    """Time `actstress llm` on distilgpt2, including loading the model."""
    arguments = ["llm", "distilbert/distilgpt2", "--text", str(TEXT_PATH)]
    start_time = time.perf_counter()
    app([*arguments, "--out", output_directory, "--device", device], standalone_mode=False)
    return time.perf_counter() - start_time


def main() -> None:
    job_name, source_directory, device = sys.argv[1:]
    if not Path(actstress.__file__).is_relative_to(source_directory):
        raise RuntimeError(f"imported {actstress.__file__}; expected a file in {source_directory}")
    time_job = {"resnet": time_resnet_audit, "llm": time_llm_command}[job_name]
    with tempfile.TemporaryDirectory() as output_directory:
        print(time_job(output_directory, device))


if __name__ == "__main__":
    main()
