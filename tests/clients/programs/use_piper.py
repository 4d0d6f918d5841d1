import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def speak(text):
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json"))
    )
    quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)  # runtimes draw different noise
    return np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, quiet)])


def results():
    return {"audio": speak("It tells you why.")}
