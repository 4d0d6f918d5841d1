from pathlib import Path

from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction, ORTModelForSeq2SeqLM
from transformers import AutoTokenizer


def exported(kind, repository):
    """Exported by the first runtime to come by, so that both run the same file."""
    folder = Path(repository.replace("/", "--"))
    if not folder.exists():
        kind.from_pretrained(repository, export=True).save_pretrained(folder)
    return kind.from_pretrained(folder), AutoTokenizer.from_pretrained(repository)


def results():
    found = {}
    name = "Xenova/all-MiniLM-L6-v2"
    batch = AutoTokenizer.from_pretrained(name)(
        ["Why?", "A longer sentence."], padding=True, return_tensors="pt"
    )
    for bound in (False, True):
        model = ORTModelForFeatureExtraction.from_pretrained(
            name, subfolder="onnx", file_name="model.onnx", use_io_binding=bound
        )
        found[f"features, bound: {bound}"] = model(**batch).last_hidden_state.numpy()
    for kind, repository in (
        (ORTModelForCausalLM, "distilbert/distilgpt2"),
        (ORTModelForSeq2SeqLM, "google-t5/t5-small"),
    ):
        model, tokenizer = exported(kind, repository)
        prompt = tokenizer("translate English to German: The house is small.", return_tensors="pt")
        found[repository] = model.generate(**prompt, max_new_tokens=6, do_sample=False).numpy()
    return found
