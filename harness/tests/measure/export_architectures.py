"""Write the models whose patterns `patterns.py` counts: export_architectures.py FOLDER.

Needs torch, torchvision, transformers 4.49, onnxruntime and access to Hugging Face. The libraries' own models are
exported with two layers and random weights, which leaves their patterns as they are. The others are taken as published.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from torchvision import models

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
TWO_STACKS = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 2), ("ffn_dim", 64))}
TWO_STACKS |= {"d_model": 32, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
GROUPED = SMALL | {"num_key_value_heads": 2, "vocab_size": 99}
BACKBONE = hf.ResNetConfig(depths=[1, 1], hidden_sizes=[16, 32], out_features=["stage2"])

IMAGE, IDS = torch.zeros(2, 3, 64, 64), torch.ones(2, 5).long()
PIXELS, TEXT = {"pixel_values": IMAGE}, {"input_ids": IDS, "attention_mask": IDS}


def cached(heads):
    past = {f"past{n}": torch.zeros(2, heads, 3, 8) for n in range(4)}
    return {"input_ids": IDS, "attention_mask": torch.ones(2, 8).long(), "position_ids": IDS, **past}


def detr():
    config = hf.DetrConfig(
        use_timm_backbone=False, use_pretrained_backbone=False, backbone=None, backbone_config=BACKBONE
    )
    config.update(TWO_STACKS)
    return hf.DetrForObjectDetection(config)


# Each has its model, its inputs and its opset. The second set was not looked at while the generators were written.
STUDIED = {
    "resnet18": (models.resnet18, {"x": IMAGE}, 17),
    "mobilenet-v3": (models.mobilenet_v3_small, {"x": IMAGE}, 17),
    "densenet": (lambda: models.DenseNet(8, (2, 2)), {"x": IMAGE}, 13),
    "googlenet": (lambda: models.googlenet(aux_logits=False, init_weights=False), {"x": IMAGE}, 13),
    "segformer": (lambda: hf.SegformerForSemanticSegmentation(hf.SegformerConfig(depths=[1] * 4)), PIXELS, 17),
    "vit": (lambda: hf.ViTForImageClassification(hf.ViTConfig(image_size=64, **SMALL)), PIXELS, 14),
    "detr": (detr, PIXELS, 17),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=2, n_head=4)), cached(4), 14),
    "llama": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**GROUPED)), cached(2), 17),
    "whisper": (
        lambda: hf.WhisperForConditionalGeneration(hf.WhisperConfig(max_source_positions=8, **TWO_STACKS)),
        {"input_features": torch.zeros(2, 80, 16), "decoder_input_ids": IDS},
        14,
    ),
    "wav2vec2": (lambda: hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SMALL)), {"input_values": torch.zeros(2, 2000)}, 17),
}
KEPT_OUT = {
    "efficientnet": (models.efficientnet_b0, {"x": IMAGE}, 17),
    "convnext": (lambda: hf.ConvNextForImageClassification(hf.ConvNextConfig(depths=[1] * 4)), PIXELS, 17),
    "dinov2": (lambda: hf.Dinov2Model(hf.Dinov2Config(image_size=56, **SMALL)), PIXELS, 17),
    "distilbert": (lambda: hf.DistilBertForMaskedLM(hf.DistilBertConfig(dim=48, n_layers=2)), TEXT, 14),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(hf.T5Config(d_model=32, num_layers=2, vocab_size=99)),
        TEXT | {"decoder_input_ids": IDS},
        17,
    ),
    "mistral": (lambda: hf.MistralForCausalLM(hf.MistralConfig(sliding_window=4, **GROUPED)), cached(2), 14),
}
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-dynamic-int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
}


class ByName(torch.nn.Module):
    """A model that takes its inputs in a row, and returns its first result and its cache."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        given = dict(zip(self.names, inputs, strict=True))
        if not (past := [given.pop(name) for name in self.names if name.startswith("past")]):
            results = self.model(**given)
            return results if isinstance(results, torch.Tensor) else results[0]
        cache = (past[:2], past[2:])
        is_legacy = isinstance(self.model, hf.GPT2LMHeadModel)
        results = self.model(**given, past_key_values=cache if is_legacy else hf.DynamicCache.from_legacy_cache(cache))
        return results[0], *(each for layer in results.past_key_values for each in layer)


class Images(quantization.CalibrationDataReader):
    def __init__(self):
        self.left = [{"x": np.random.default_rng(0).standard_normal(IMAGE.shape, np.float32)}]

    def get_next(self):
        return self.left.pop() if self.left else None


def export(path, make, inputs, opset):
    axes = {name: {0: "batch"} | ({1: f"{name}_length"} if x.ndim == 2 else {}) for name, x in inputs.items()}
    axes |= {name: {0: "batch", 2: "past_length"} for name in inputs if name.startswith("past")}
    options = {"opset_version": opset, "dynamo": False, "input_names": list(inputs), "dynamic_axes": axes}
    torch.onnx.export(ByName(make(), list(inputs)).eval(), tuple(x.clone() for x in inputs.values()), path, **options)


if __name__ == "__main__":
    studied, kept_out = Path(sys.argv[1], "studied"), Path(sys.argv[1], "kept-out")
    for folder, table in ((studied, STUDIED), (kept_out, KEPT_OUT)):
        folder.mkdir(parents=True, exist_ok=True)
        for name, entry in table.items():
            export(folder / f"{name}.onnx", *entry)
    for name, place in PUBLISHED.items():
        shutil.copy(hf_hub_download(*place), studied / f"{name}.onnx")
    quantization.quantize_static(studied / "resnet18.onnx", studied / "resnet18-qdq.onnx", Images())
