import numpy as np
from faster_whisper.vad import VadOptions, get_speech_timestamps, get_vad_model
from speech import recording


def results():
    audio = recording()
    spans = get_speech_timestamps(audio, VadOptions(min_silence_duration_ms=500))
    assert len(spans) == 2
    return {
        "spans": [[span["start"], span["end"]] for span in spans],
        "probabilities": get_vad_model()(np.pad(audio, (0, -len(audio) % 512))),
    }
