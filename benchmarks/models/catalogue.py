"""Every model and case by name."""

from benchmarks.models.case import Case, Model, Recipe, Role

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SMOLLM_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER_REPOSITORY = "openai/whisper-tiny"
PIPER_REPOSITORY = "rhasspy/piper-voices"
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# A last-bit difference before a dynamic quantiser moves a value by a whole step, and later layers spread it.
INT8_TOLERANCE = 0.1


def _downloaded(name: str, repository: str, file: str) -> Model:
    return Model(name, Recipe("published.download", repository=repository, file=file))


def _sentences(batch: int, length: int) -> Recipe:
    return Recipe("text.sentences", batch=batch, length=length)


MINILM = _downloaded("minilm", MINILM_REPOSITORY, "onnx/model.onnx")
MINILM_INT8 = _downloaded("minilm-int8", MINILM_REPOSITORY, "onnx/model_quantized.onnx")
RESNET = Model("resnet50", Recipe("vision.classifier", repository="microsoft/resnet-50"))
VIT = Model("vit-base", Recipe("vision.classifier", repository="google/vit-base-patch16-224"))
DLRM = Model("dlrm", Recipe("dlrm.write"))
SSD = Model("ssd-mobilenet", Recipe("ssd.write"))

_PIXELS = Recipe("images.pixel_values")

_CASES = [
    Case("minilm-1x16", MINILM, _sentences(1, 16)),
    Case("minilm-1x128", MINILM, _sentences(1, 128)),
    Case("minilm-8x128", MINILM, _sentences(8, 128)),
    Case("minilm-int8", MINILM_INT8, _sentences(1, 128), tolerance=INT8_TOLERANCE),
    Case("resnet50", RESNET, _PIXELS),
    Case("dlrm", DLRM, Recipe("dlrm.feeds", batch=128), Role.APART),
    Case("ssd-mobilenet", SSD, Recipe("ssd.busy_image")),
    Case("ssd-mobilenet-empty", SSD, Recipe("ssd.blank_image"), Role.EXTRA),
    Case("vit-base", VIT, _PIXELS),
]

CASES = {case.name: case for case in _CASES}
