"""Write the models of the benchmark's part `customers`: export_large_models.py FOLDER [NAME...].

Needs torch, transformers 5, onnxruntime-genai, access to Hugging Face, and 5 GB of disk.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16

sys.path.append(str(Path(__file__).parents[1] / "support"))
from decoders import write_int4_decoder


class FirstResult(torch.nn.Module):
    def __init__(self, model, names, **settings):
        super().__init__()
        self.model, self.names, self.settings = model, names, settings

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.settings)[0]


def export(path, model, inputs, **settings):
    names = {"input_names": list(inputs), "output_names": ["result"]}
    module = FirstResult(model, list(inputs), **settings).eval()
    torch.onnx.export(module, tuple(inputs.values()), path, opset_version=17, dynamo=False, **names)


def smollm(path):
    with tempfile.TemporaryDirectory() as cache:
        options = "-m HuggingFaceTB/SmolLM2-135M-Instruct -p int4 -e cpu --extra_options hf_token=false"
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-o", path.parent, "-c", cache]
        subprocess.run([*builder, *options.split()], check=True)


def whisper(path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = {"input_features": torch.zeros(1, 80, 3000), "decoder_input_ids": torch.ones(1, 8).long()}
    export(path, model, inputs | {"decoder_attention_mask": torch.ones(1, 8).long()}, use_cache=False)


def dinov2(path):
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    # Traced, this becomes a cubic Resize that onnxruntime's optimiser breaks.
    places = model.embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224).detach()
    model.embeddings.interpolate_pos_encoding = lambda *arguments: places
    export(path, model, {"pixel_values": torch.zeros(1, 3, 224, 224)})
    onnx.save(convert_float_to_float16(onnx.load(path)), path)


def kokoro(path):
    shutil.copy(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"), path)


def piper(path):
    shutil.copy(hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), path)


def decoder_7b(path):
    write_int4_decoder(path.parent, layers=32, width=4096, inner=11008, heads=32, shared=32, words=32000)


if __name__ == "__main__":
    for write in (smollm, whisper, dinov2, kokoro, piper, decoder_7b):
        if write.__name__ in (sys.argv[2:] or [write.__name__]):
            (folder := Path(sys.argv[1], write.__name__)).mkdir(parents=True, exist_ok=True)
            write(folder / "model.onnx")
