"""Two spoken phrases with silence around them, at 16 kHz, for the voice detectors."""

from pathlib import Path

import numpy as np


def recording():
    path = Path("speech.npy")  # made by the first runtime to come by, so that both hear the same
    if not path.exists():
        from use_piper import speak

        pause = np.zeros(22050, np.float32)
        audio = np.concatenate([pause, speak("Good morning."), pause, pause, speak("How are you?"), pause])
        times = np.arange(0, len(audio), 22050 / 16000)
        np.save(path, np.interp(times, np.arange(len(audio)), audio).astype(np.float32))
    return np.load(path)
