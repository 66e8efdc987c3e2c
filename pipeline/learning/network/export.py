"""Between PyTorch and ONNX. The ONNX file keeps every weight by name, so it can be tuned on."""

import warnings
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from pipeline.anatomy.network_io import INPUTS, OUTPUTS
from pipeline.learning.network.unet import UNet


class Probabilities(nn.Module):
    def __init__(self, network: UNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, hu: Tensor, from_carina_mm: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        classes, lesion, seam = self.network(hu, from_carina_mm)
        return classes.softmax(-1), lesion.sigmoid(), seam.sigmoid()


def export(network: UNet, path: Path) -> None:
    example = (torch.zeros(1, 8, 16, 16), torch.zeros(1, 8, 8, 8, 3))
    sizes = {name: {axis: f"{name}{axis}" for axis in (1, 2, 3)} for name in (*INPUTS, *OUTPUTS)}
    with warnings.catch_warnings(action="ignore"):  # the tracing exporter announces its age
        torch.onnx.export(
            Probabilities(network).eval(),
            example,
            path,
            input_names=INPUTS,
            output_names=OUTPUTS,
            dynamic_axes=sizes,
            do_constant_folding=False,
            dynamo=False,
        )


def read_weights(path: Path) -> dict[str, Tensor]:
    """The state of the UNet that was exported to this file."""
    graph = onnx.load(path).graph
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:  # the exporter stores equal tensors once
        if node.op_type == "Identity" and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
    return {name.removeprefix("network."): torch.tensor(array) for name, array in arrays.items()}
