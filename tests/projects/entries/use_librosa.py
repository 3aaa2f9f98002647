import librosa
import numpy as np

SIGNAL = np.sin(np.arange(8192) ** 1.3 / 50)


def mel():
    return librosa.power_to_db(librosa.feature.melspectrogram(y=SIGNAL, sr=22050, n_mels=16))


def crossings():
    return librosa.feature.zero_crossing_rate(SIGNAL)


def notes():
    return [str(note) for note in librosa.hz_to_note([110.0, 277.2, 440.0])]
