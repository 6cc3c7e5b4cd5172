"""The models and the data of bench.calibration."""

import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found, unused-ignore]

Batch = dict[str, np.ndarray]


class MiniLM:
    """Sentences of Python's language reference, one to a batch and so unpadded."""

    repository = "Xenova/all-MiniLM-L6-v2"
    batches, held_out = 128, 300

    def fetch(self, folder: Path) -> Path:
        return Path(hf_hub_download(self.repository, "onnx/model.onnx", local_dir=folder))

    def data(self, count: int, *, held_out: bool = False, seed: int = 0, pad: bool = False) -> Iterator[Batch]:
        from tokenizers import Tokenizer  # type: ignore[import-not-found, unused-ignore]

        tokenizer = Tokenizer.from_file(hf_hub_download(self.repository, "tokenizer.json"))
        tokenizer.no_padding()
        paragraphs = [" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")]
        pieces = {piece for paragraph in paragraphs for piece in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
        prose = sorted(piece for piece in pieces if re.fullmatch(r"[A-Z][^|=]{20,250}[.:]", piece))
        sentences = np.random.default_rng(0).permutation(prose)
        pool = sentences[: self.held_out] if held_out else sentences[self.held_out :]
        chosen = np.random.default_rng(seed).permutation(pool)[:count].tolist()
        assert len(chosen) == count
        if pad:
            tokenizer.enable_padding(length=max(len(tokenizer.encode(sentence)) for sentence in chosen))
        for sentence in chosen:
            tokens = tokenizer.encode(sentence)
            rows = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
            yield {name: np.array([row], np.int64) for name, row in rows.items()}

    def vector(self, output: np.ndarray) -> np.ndarray:
        """The sentence's embedding is the mean over its tokens."""
        return output[0].mean(0)


class ResNet:
    """Random crops of the colour photographs in scikit-image and scikit-learn, one to a batch."""

    repository = "microsoft/resnet-50"
    batches, held_out = 32, 200
    # No picture is in both sets.
    _calibration = ("astronaut.png", "coffee.png", "rocket.jpg", "ihc.png", "flower.jpg")
    _held_out = ("chelsea.png", "motorcycle_left.png", "china.jpg", "hubble_deep_field.jpg", "retina.jpg")

    def fetch(self, folder: Path) -> Path:
        import torch
        from transformers import ResNetForImageClassification  # type: ignore[import-not-found, unused-ignore]

        path = folder / "resnet-50.onnx"
        if not path.exists():
            torch.onnx.export(
                ResNetForImageClassification.from_pretrained(self.repository),
                (torch.zeros(1, 3, 224, 224),),
                path,
                input_names=["pixel_values"],
                output_names=["logits"],
                dynamic_axes={"pixel_values": {0: "batch"}},
                opset_version=17,
                dynamo=False,
            )
        return path

    def data(self, count: int, *, held_out: bool = False, seed: int = 0, pad: bool = False) -> Iterator[Batch]:
        from PIL import Image

        names, rng = self._held_out if held_out else self._calibration, np.random.default_rng(seed)
        for index in range(count):
            name = names[index % len(names)]
            in_sklearn = name in ("china.jpg", "flower.jpg")
            source = files("sklearn") / "datasets/images" if in_sklearn else files("skimage") / "data"
            with Image.open(str(source / name)) as picture:
                side = int(min(picture.size) * rng.uniform(0.5, 1))
                left, top = (int(rng.integers(length - side + 1)) for length in picture.size)
                crop = picture.convert("RGB").resize((224, 224), box=(left, top, left + side, top + side))
            # The mean and the deviation of ImageNet, as in the model's preprocessor.
            pixels = (np.asarray(crop) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
            yield {"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}

    def vector(self, output: np.ndarray) -> np.ndarray:
        return output[0]


MODELS: dict[str, MiniLM | ResNet] = {"minilm": MiniLM(), "resnet": ResNet()}
