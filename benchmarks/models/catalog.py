"""Every model and case by name.

These are timed only when named:

- `bert-torchscript`, `-dynamo`: `cross-encoder/ms-marco-MiniLM-L6-v2` from each of PyTorch's exporters
- `mobilenetv2-torchscript`, `-dynamo`: MobileNetV2 with seeded weights, likewise
- `minilm-fused`, `smollm-fused-*`: After onnxruntime's optimizer: Attention and the fused normalizations
- `smollm-gqa-*`, `smollm-gqa-4bit-*`: From onnxruntime-genai's builder: GroupQueryAttention
- `sliding-window-*`, `experts-*`, `linear-attention-*`: From that builder in 4 bits, with seeded weights
  and 4,096 words: six layers of Gemma 3 1B on 768 tokens, two of LFM2-8B-A1B on 128, and four of Qwen3.5
  0.8B on 128. `experts` keeps float32 activations, since rounding them sends tokens to other experts.
- `ssd-mobilenet-empty`: The detector on a grey picture, with no detections
- `few-rows-*`: 1, 4 or 16 rows times a 768×3072 input, as it lies or transposed
- `whisper-decoder`: whisper-tiny's decoder, without a cache
- `silero-vad-lstm`: silero-vad's sequence model, which uses the LSTM operator
- `text-pipeline`: scikit-learn's TF-IDF and a forest
- `lightgbm`, `xgboost`: Converted by onnxmltools; the feeds have missing values
"""

from collections.abc import Mapping

from benchmarks.models.case import FLOAT32_TOLERANCE, Case, Model, Recipe, Role

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BERT_REPOSITORY = "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOLLM_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHISPER_REPOSITORY = "openai/whisper-tiny"
PIPER_REPOSITORY = "rhasspy/piper-voices"
PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

# A last-bit difference before a dynamic quantizer moves a value by a whole step, and later layers spread it.
INT8_TOLERANCE = 0.1
# The vocoder amplifies rounding: onnxruntime's own optimization levels differ by 1.3e-4.
PIPER_TOLERANCE = 1e-3


def _downloaded(name: str, repository: str, file: str) -> Model:
    return Model(name, Recipe("published.download", repository=repository, file=file))


def _silero(name: str, file: str) -> Model:
    return Model(name, Recipe("published.from_package", package="silero-vad", file=f"silero_vad/data/{file}"))


def _sentences(batch: int, length: int) -> Recipe:
    return Recipe("text.sentences", batch=batch, length=length)


def layers(nodes: int) -> Model:
    return Model(f"layers-{nodes}", Recipe("graphs.write_layers", nodes=nodes))


def mixed_elementwise(nodes: int) -> Model:
    return Model(f"mixed-{nodes}", Recipe("graphs.write_mixed_elementwise", nodes=nodes))


def _prompt_and_decode(model: Model, role: Role, tolerance: float = FLOAT32_TOLERANCE) -> list[Case]:
    return [
        Case(
            f"{model.name}-prompt", model, Recipe("decoding.prompt", model=model, length=128), role, tolerance
        ),
        Case(
            f"{model.name}-decode",
            model,
            Recipe("decoding.next_token", model=model, cached=128),
            role,
            tolerance,
        ),
    ]


def _family(
    name: str, architecture: str, tokens: int, config: Mapping[str, object], exact: bool = False
) -> list[Case]:
    """A few layers of a published decoder's widths, and a small vocabulary so that they take the time."""
    config = {"vocab_size": 4096, "max_position_embeddings": 8192, **config}
    model = Model(name, Recipe("families.write", architecture=architecture, exact=exact, **config))
    feeds = {
        "prompt": Recipe("families.prompt", model=model, length=tokens),
        "decode": Recipe("families.next_token", model=model, cached=tokens),
    }
    tolerance = FLOAT32_TOLERANCE if exact else INT8_TOLERANCE
    return [Case(f"{name}-{step}", model, recipe, Role.EXTRA, tolerance) for step, recipe in feeds.items()]


def _both_exporters(family: str, feeds: Recipe, function: str, **options: object) -> list[Case]:
    exporters = {f"{family}-torchscript": False, f"{family}-dynamo": True}
    return [
        Case(name, Model(name, Recipe(function, dynamo=dynamo, **options)), feeds, Role.EXTRA)
        for name, dynamo in exporters.items()
    ]


def _few_rows(name: str, is_transposed: bool) -> list[Case]:
    model = Model(name, Recipe("graphs.write_run_time_matmul", is_transposed=is_transposed))
    b = (3072, 768) if is_transposed else (768, 3072)
    return [
        Case(f"{name}-{rows}", model, Recipe("graphs.matrices", a=(rows, 768), b=b), Role.EXTRA)
        for rows in (1, 4, 16)
    ]


def _one_node(name: str, function: str, shape: tuple[int, ...], **options: object) -> Case:
    model = Model(name, Recipe(function, shape=shape, **options))
    return Case(name, model, Recipe("graphs.matrices", x=shape), Role.EXTRA)


def _quantized_lstm(width: int, batch: int) -> Case:
    source = Model(f"lstm-{width}", Recipe("graphs.write_lstm", width=width))
    model = Model(f"lstm-int8-{width}", Recipe("optimized.to_dynamic_int8", source=source))
    feeds = Recipe("graphs.matrices", x=(64, batch, width))
    return Case(f"{model.name}x{batch}", model, feeds, Role.EXTRA, INT8_TOLERANCE)


def _both_int8_forms(family: str, source: Model) -> list[Case]:
    forms = {f"{family}-int8": "QDQ", f"{family}-qlinear": "QOperator"}
    models = [
        Model(name, Recipe("optimized.to_static_int8", source=source, form=forms[name])) for name in forms
    ]
    return [Case(model.name, model, _PIXELS, Role.EXTRA, INT8_TOLERANCE, saturates=True) for model in models]


MINILM = _downloaded("minilm", MINILM_REPOSITORY, "onnx/model.onnx")
MINILM_INT8 = _downloaded("minilm-int8", MINILM_REPOSITORY, "onnx/model_quantized.onnx")
RESNET = Model("resnet50", Recipe("vision.classifier", repository="microsoft/resnet-50"))
VIT = Model("vit-base", Recipe("vision.classifier", repository="google/vit-base-patch16-224"))
BERT_BASE = Model(
    "bert-base", Recipe("language.encoder", repository="google-bert/bert-base-uncased", dynamo=False)
)
DINOV2 = Model("dinov2-small", Recipe("vision.backbone", repository="facebook/dinov2-small"))
WAV2VEC2 = Model("wav2vec2", Recipe("wav2vec2.write", repository="facebook/wav2vec2-base-960h"))
EFFICIENTNET = Model("efficientnet-b0", Recipe("vision.efficientnet_b0"))
CONVNEXT = Model("convnext-tiny", Recipe("vision.convnext_tiny"))
MOBILENET = Model("mobilenetv2-torchscript", Recipe("vision.mobilenet_v2", dynamo=False))
DLRM = Model("dlrm", Recipe("dlrm.write"))
SSD = Model("ssd-mobilenet", Recipe("ssd.write"))
SMOLLM = Model("smollm", Recipe("language.smollm"))
SMOLLM_FUSED = Model(
    "smollm-fused", Recipe("optimized.fuse", source=SMOLLM, family="gpt2", heads=9, hidden=576)
)
SMOLLM_4BIT = Model("smollm-4bit", Recipe("optimized.to_four_bits", source=SMOLLM_FUSED))
SMOLLM_GQA = Model(
    "smollm-gqa", Recipe("optimized.generative", repository=SMOLLM_REPOSITORY, precision="fp32")
)
SMOLLM_GQA_4BIT = Model(
    "smollm-gqa-4bit", Recipe("optimized.generative", repository=SMOLLM_REPOSITORY, precision="int4")
)
PIPER = _downloaded("piper", PIPER_REPOSITORY, PIPER_FILE)
WHISPER_ENCODER = Model("whisper-encoder", Recipe("whisper.encoder"))
WHISPER_DECODER = Model("whisper-decoder", Recipe("whisper.decoder"))
SILERO = _silero("silero-vad", "silero_vad.onnx")
SILERO_LSTM = _silero("silero-vad-lstm", "silero_vad_16k_sequence.onnx")
SMALL_ENCODER = Model("small-encoder", Recipe("graphs.write_small_encoder"))
FOREST = Model("forest", Recipe("trees.forest"))
TEXT_PIPELINE = Model("text-pipeline", Recipe("trees.text_pipeline"))
LIGHTGBM = Model("lightgbm", Recipe("trees.lightgbm_classifier"))
XGBOOST = Model("xgboost", Recipe("trees.xgboost_regressor"))
MINILM_FUSED = Model(
    "minilm-fused", Recipe("optimized.fuse", source=MINILM, family="bert", heads=12, hidden=384)
)
MINILM_ONE_SENTENCE = Model(
    "minilm-one-sentence", Recipe("quantized.with_defaults", source=MINILM, calibration=_sentences(1, 8))
)
MINILM_PROJECTIONS = Model(
    "minilm-projections", Recipe("quantized.projections", source=MINILM, calibration=_sentences(16, 64))
)
RESNET18 = Model("resnet18", Recipe("vision.classifier", repository="microsoft/resnet-18"))
RESNET18_INT8 = Model(
    "resnet18-int8",
    Recipe(
        "quantized.with_defaults",
        source=RESNET18,
        calibration=Recipe("quantized.pictures", count=16),
        per_channel=True,
    ),
)

_PIXELS = Recipe("images.pixel_values")

_GEMMA3_1B = {
    "hidden_size": 1152, "intermediate_size": 6912, "num_hidden_layers": 6, "num_attention_heads": 4,
    "num_key_value_heads": 1, "head_dim": 256, "sliding_window": 512,
}  # fmt: skip
_LFM2_8B_A1B = {
    "hidden_size": 2048, "intermediate_size": 7168, "num_hidden_layers": 2, "num_attention_heads": 32,
    "num_key_value_heads": 8, "layer_types": ["conv", "full_attention"], "num_dense_layers": 1,
    "num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 1792,
}  # fmt: skip
_QWEN35_0_8B = {
    "hidden_size": 1024, "intermediate_size": 3584, "num_hidden_layers": 4, "num_attention_heads": 8,
    "num_key_value_heads": 2, "head_dim": 256, "linear_num_key_heads": 16, "linear_num_value_heads": 16,
    "rope_parameters": {
        "rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10], "mrope_interleaved": True,
    },
}  # fmt: skip

_CASES = [
    Case("minilm-1x16", MINILM, _sentences(1, 16)),
    Case("minilm-1x128", MINILM, _sentences(1, 128)),
    Case("minilm-8x128", MINILM, _sentences(8, 128)),
    Case("minilm-int8", MINILM_INT8, _sentences(1, 128), tolerance=INT8_TOLERANCE),
    Case("bert-base", BERT_BASE, _sentences(1, 128)),
    Case("vit-base", VIT, _PIXELS),
    Case("dinov2-small", DINOV2, _PIXELS),
    Case("efficientnet-b0", EFFICIENTNET, _PIXELS),
    Case("convnext-tiny", CONVNEXT, _PIXELS),
    Case("resnet50", RESNET, _PIXELS),
    Case("dlrm", DLRM, Recipe("dlrm.feeds", batch=128), Role.APART),
    Case("ssd-mobilenet", SSD, Recipe("ssd.busy_image")),
    Case("ssd-mobilenet-empty", SSD, Recipe("ssd.blank_image"), Role.EXTRA),
    *_prompt_and_decode(SMOLLM, Role.MEAN),
    *_prompt_and_decode(SMOLLM_FUSED, Role.EXTRA),
    *_prompt_and_decode(SMOLLM_4BIT, Role.MEAN),
    *_prompt_and_decode(SMOLLM_GQA, Role.EXTRA),
    # Its `accuracy_level` lets a runtime quantize the activations to int8.
    *_prompt_and_decode(SMOLLM_GQA_4BIT, Role.EXTRA, INT8_TOLERANCE),
    *_family("sliding-window", "Gemma3ForCausalLM", 768, _GEMMA3_1B),
    # With int8 activations, rounding sends some tokens to other experts in each runtime.
    *_family("experts", "Lfm2MoeForCausalLM", 128, _LFM2_8B_A1B, exact=True),
    *_family("linear-attention", "Qwen3_5ForConditionalGeneration", 128, _QWEN35_0_8B),
    Case("piper", PIPER, Recipe("speech.phonemes"), tolerance=PIPER_TOLERANCE),
    Case("whisper-encoder", WHISPER_ENCODER, Recipe("whisper.spectrogram")),
    Case("wav2vec2", WAV2VEC2, Recipe("wav2vec2.samples")),
    Case("whisper-decoder", WHISPER_DECODER, Recipe("whisper.transcript"), Role.EXTRA),
    Case("silero-vad", SILERO, Recipe("speech.voice_chunk")),
    Case("silero-vad-lstm", SILERO_LSTM, Recipe("speech.voice_chunks", count=32), Role.EXTRA),
    Case("three-nodes", layers(3), Recipe("graphs.layer_feeds")),
    *_few_rows("few-rows", is_transposed=False),
    *_few_rows("few-rows-transposed", is_transposed=True),
    Case("forest-1", FOREST, Recipe("trees.rows", count=1), Role.APART),
    Case("forest-10000", FOREST, Recipe("trees.rows", count=10_000), Role.APART),
    Case("text-pipeline", TEXT_PIPELINE, Recipe("trees.remarks", count=64), Role.EXTRA),
    Case("lightgbm", LIGHTGBM, Recipe("trees.rows", count=1_000, missing=0.02), Role.EXTRA),
    Case("xgboost", XGBOOST, Recipe("trees.rows", count=1_000, missing=0.02), Role.EXTRA),
    Case("minilm-fused", MINILM_FUSED, _sentences(8, 128), Role.EXTRA),
    *_both_exporters("bert", _sentences(2, 128), "language.encoder", repository=BERT_REPOSITORY),
    *_both_exporters("mobilenetv2", _PIXELS, "vision.mobilenet_v2"),
    *_both_int8_forms("resnet50", RESNET),
    *_both_int8_forms("mobilenetv2", MOBILENET),
    *(_quantized_lstm(width, batch) for width, batch in ((128, 1), (512, 1), (256, 16))),
    _one_node("cumsum-rows", "graphs.write_running_sum", (256, 1024), axis=1),
    _one_node("cumsum-columns", "graphs.write_running_sum", (256, 1024), axis=0),
    _one_node("cumsum-signal", "graphs.write_running_sum", (1, 65536, 9), axis=1),
    _one_node(
        "channels-first", "graphs.write_one_node", (1, 224, 224, 3), operator="Transpose", perm=(0, 3, 1, 2)
    ),
    _one_node(
        "channels-last", "graphs.write_one_node", (1, 3, 224, 224), operator="Transpose", perm=(0, 2, 3, 1)
    ),
]

CASES = {case.name: case for case in _CASES}
