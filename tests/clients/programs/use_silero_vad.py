import torch
from silero_vad import get_speech_timestamps, load_silero_vad
from speech import recording


def results():
    model, audio = load_silero_vad(onnx=True), torch.from_numpy(recording())
    spans = [[span["start"], span["end"]] for span in get_speech_timestamps(audio, model)]
    assert len(spans) == 2
    return {"spans": spans, "at 8 kHz": model.audio_forward(audio[::2], 8000).numpy()}
