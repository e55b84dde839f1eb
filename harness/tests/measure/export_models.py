"""Write the real models that `real_models.py` measures: export_models.py FOLDER.

Needs torch, safetensors, onnxruntime and access to Hugging Face.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.optimizer import optimize_model
from safetensors.torch import load_file
from torch.nn import functional

LAYERS, HEADS, WIDTH = 6, 12, 768


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"image": x} for x in np.random.default_rng(1).standard_normal((8, 1, 3, 224, 224), np.float32)]

    def get_next(self):
        return self.left.pop() if self.left else None


class ResNet18(torch.nn.Module):
    def __init__(self):
        super().__init__()
        stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        self.weights = {name: torch.nn.Parameter(x, False) for name, x in stored.items() if x.is_floating_point()}
        for name, parameter in self.weights.items():
            self.register_parameter(name.replace(".", "_"), parameter)

    def layer(self, x, conv, norm, stride=1):
        kernel, parts = self.weights[f"{conv}.weight"], ("running_mean", "running_var", "weight", "bias")
        y = functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2)
        return functional.batch_norm(y, *(self.weights[f"{norm}.{part}"] for part in parts))

    def features(self, x):
        x = functional.max_pool2d(self.layer(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
        for at in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
            stride = 2 if f"{at}.downsample.0.weight" in self.weights else 1
            y = self.layer(self.layer(x, f"{at}.conv1", f"{at}.bn1", stride).relu(), f"{at}.conv2", f"{at}.bn2")
            x = (y + (self.layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x)).relu()
        return x

    def forward(self, x):
        pooled = functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1)
        return functional.linear(pooled, self.weights["fc.weight"], self.weights["fc.bias"])


def resnets(folder):
    plain, network = folder / "resnet18-float32.onnx", ResNet18().eval()
    names = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(network, torch.zeros(1, 3, 224, 224), plain, opset_version=17, dynamo=False, **names)
    onnx.save(convert_float_to_float16(onnx.load(plain)), folder / "resnet18-float16.onnx")
    unsigned = {"weight_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(
        plain, folder / "resnet18-qdq.onnx", Images(), activation_type=quantization.QuantType.QUInt8, **unsigned
    )
    quantization.quantize_dynamic(plain, folder / "resnet18-dynamic.onnx", **unsigned)


class Decoder(torch.nn.Module):
    """DistilGPT2, taking and returning its keys and values."""

    def __init__(self):
        super().__init__()
        stored = load_file(hf_hub_download("distilbert/distilgpt2", "model.safetensors"))
        self.weights = {name.removeprefix("transformer."): value for name, value in stored.items()}

    def dense(self, x, name):
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def norm(self, x, name):
        return functional.layer_norm(x, [WIDTH], self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def forward(self, ids, mask, *past):
        everywhere = torch.arange(mask.shape[1])
        here, present = everywhere[past[0].shape[2] :], []
        hidden = (everywhere > here[:, None]) | (mask[:, None, None] == 0)
        x = self.weights["wte.weight"][ids] + self.weights["wpe.weight"][here]
        for layer in range(LAYERS):
            parts = self.dense(self.norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn").split(WIDTH, 2)
            q, k, v = (part.reshape(x.shape[0], -1, HEADS, WIDTH // HEADS).transpose(1, 2) for part in parts)
            k, v = torch.cat([past[2 * layer], k], 2), torch.cat([past[2 * layer + 1], v], 2)
            scores = (q @ k.transpose(2, 3) / 8).masked_fill(hidden, torch.finfo(torch.float32).min)
            x = x + self.dense((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), f"h.{layer}.attn.c_proj")
            inner = self.dense(self.norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + self.dense(functional.gelu(inner, approximate="tanh"), f"h.{layer}.mlp.c_proj")
            present += [k, v]
        return self.norm(x, "ln_f") @ self.weights["wte.weight"].T, *present


def decoder(folder):
    past, present = ([f"{when}.{n}.{part}" for n in range(LAYERS) for part in "kv"] for when in ("past", "present"))
    total = "past_sequence_length + sequence_length"
    axes = {name: {1: "sequence_length"} for name in ("input_ids", "logits")} | {"attention_mask": {1: total}}
    axes |= {name: {2: "past_sequence_length"} for name in past} | {name: {2: total} for name in present}
    example = torch.ones(1, 3).long(), torch.ones(1, 5).long(), *(torch.zeros(1, HEADS, 2, 64) for _ in past)
    names = {"input_names": ["input_ids", "attention_mask", *past], "output_names": ["logits", *present]}
    path = folder / "distilgpt2-cached.onnx"
    torch.onnx.export(Decoder(), example, path, opset_version=17, dynamo=False, dynamic_axes=axes, **names)


def merged_decoder(folder):
    """One model for the first step and for later ones, whose branches share the weights, as Optimum writes it."""
    model = onnx.load(folder / "distilgpt2-cached.onnx")
    graph, past = model.graph, [value.name for value in model.graph.input[2:]]
    for node in [each for each in graph.node if each.op_type == "Constant"]:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)

    def branch(prefix, first_nodes, given):
        names = {name: prefix + name for node in graph.node for name in node.output} | given
        outputs = [onnx.ValueInfoProto(name=names[value.name], type=value.type) for value in graph.output]
        body = onnx.helper.make_graph([*first_nodes, *graph.node], prefix, [], outputs)
        for node in body.node[len(first_nodes) :]:
            node.name = prefix + node.name
            node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
        return body

    nothing = onnx.numpy_helper.from_array(np.zeros((1, HEADS, 0, 64), np.float32))
    first = branch(
        "first", [onnx.helper.make_node("Constant", [], ["none"], value=nothing)], dict.fromkeys(past, "none")
    )
    results = [value.name for value in graph.output]
    choice = onnx.helper.make_node("If", ["use_cache"], results, then_branch=branch("later", [], {}), else_branch=first)
    del graph.node[:]
    graph.node.append(choice)
    graph.input.append(onnx.helper.make_tensor_value_info("use_cache", onnx.TensorProto.BOOL, [1]))
    onnx.save(model, folder / "distilgpt2-merged.onnx")


class Tagger(torch.nn.Module):
    """Two bidirectional LSTM layers and a GRU, untrained."""

    def __init__(self):
        super().__init__()
        self.words, self.tags = torch.nn.Embedding(5000, 128), torch.nn.Linear(128, 17)
        self.lstm, self.gru = torch.nn.LSTM(128, 256, 2, bidirectional=True), torch.nn.GRU(512, 128)

    def forward(self, ids):
        return self.tags(self.gru(self.lstm(self.words(ids))[0])[0]).log_softmax(-1)


class Suppress(torch.autograd.Function):
    @staticmethod
    def forward(context, boxes, scores, most, overlap):
        return torch.zeros(1, 3, dtype=torch.long)  # only traced

    @staticmethod
    def symbolic(g, *operands):
        return g.op("NonMaxSuppression", *operands)


class Align(torch.autograd.Function):
    @staticmethod
    def forward(context, features, boxes, images):
        return torch.zeros(len(boxes), features.shape[1], 3, 3)  # only traced

    @staticmethod
    def symbolic(g, *operands):
        return g.op(
            "RoiAlign", *operands, output_height_i=3, output_width_i=3, sampling_ratio_i=2, spatial_scale_f=1 / 32
        )


class Detector(ResNet18):
    """Two stages on ResNet-18's features. The head that proposes boxes is untrained."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Conv2d(512, 15, 3, padding=1)

    def forward(self, x):
        features = self.features(x)
        proposals = self.head(features).reshape(3, 5, 49).permute(1, 0, 2).flatten(1)
        cells = torch.stack(torch.meshgrid(torch.arange(7.0), torch.arange(7.0), indexing="xy")).flatten(1).repeat(1, 3)
        centres, reach = (cells + proposals[:2].sigmoid()) * 32, proposals[2:4].exp() * 40
        boxes, scores = torch.cat([centres - reach, centres + reach]).T.clamp(0, 192), proposals[4].sigmoid()
        kept = Suppress.apply(boxes[None], scores[None, None], torch.tensor([20]), torch.tensor([0.5]))
        pooled = Align.apply(features, boxes[kept[:, 2]], kept[:, 0]).mean((2, 3))
        return boxes[kept[:, 2]], functional.linear(pooled, self.weights["fc.weight"], self.weights["fc.bias"])


def structured(folder):
    torch.manual_seed(0)
    export = partial(torch.onnx.export, opset_version=17, dynamo=False)
    export(Tagger().eval(), torch.ones(24, 1).long(), folder / "tagger.onnx", input_names=["input_ids"])
    results = {"boxes": {0: "count"}, "logits": {0: "count"}}
    names = {"input_names": ["image"], "output_names": list(results), "dynamic_axes": results}
    export(Detector().eval(), torch.zeros(1, 3, 224, 224), folder / "detector.onnx", **names)
    optimized = optimize_model(str(folder / "minilm.onnx"), "bert", num_heads=12, hidden_size=384)
    optimized.save_model_to_file(str(folder / "minilm-optimized.onnx"))
    merged_decoder(folder)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    resnets(out)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), out / "minilm.onnx")
    decoder(out)
    structured(out)
