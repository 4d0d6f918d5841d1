from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
# At the top, because fastembed's workers import this module again.
TextEmbedding.add_custom_model(REPOSITORY, PoolingType.MEAN, True, ModelSource(hf=REPOSITORY), dim=384)


def results():
    folder = snapshot_download(REPOSITORY, allow_patterns=["*.json", "onnx/model.onnx"])
    model = TextEmbedding(REPOSITORY, specific_model_path=folder)
    texts = [
        "A runtime that tells you why.",
        "Short.",
        "Two workers share these three sentences between them.",
    ]
    return {"embeddings": list(model.embed(texts)), "from workers": list(model.embed(texts, 1, parallel=2))}
