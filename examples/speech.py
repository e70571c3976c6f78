"""Speaks a sentence into a WAV file with a Piper voice, and has Whisper read the file back.

It downloads about 215 MB of models. It needs the program espeak-ng, which gives the pronunciation.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

import cldnn
from whisper import transcribe

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
FULL_SCALE = 2**15 - 1


def pronounced(text: str, language: str) -> str:
    """espeak-ng drops the punctuation, from which the voice takes its pauses and its tune."""
    command, clauses = ["espeak-ng", "-q", "--ipa", "--stdin", "-v", language], []
    for words, mark in re.findall(r"(.+?)([,.;:!?](?=\s|$)|$)", " ".join(text.split())):
        phonemes = subprocess.run(
            command, input=words, stdout=subprocess.PIPE, encoding="utf-8", check=True
        ).stdout
        clauses.append(" ".join(phonemes.split()) + mark)
    return " ".join(clauses)


def speak(text: str, path: Path, engine: cldnn.Engine) -> None:
    config = json.loads(Path(hf_hub_download(VOICES, f"{VOICE}.json")).read_bytes())
    ids, settings = config["phoneme_id_map"], config["inference"]
    signs = [sign for sign in pronounced(text, config["espeak"]["voice"]) if sign in ids]
    tokens = [id for sign in "_".join(["^", *signs, "$"]) for id in ids[sign]]
    scales = [settings[name] for name in ("noise_scale", "length_scale", "noise_w")]

    voice = cldnn.compile(hf_hub_download(VOICES, VOICE), engine)
    sound = voice.run({"input": [tokens], "input_lengths": [len(tokens)], "scales": scales})["output"]

    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, config["audio"]["sample_rate"], 0, "NONE", ""))
        file.writeframes((sound.clip(-1, 1) * FULL_SCALE).astype(np.int16).tobytes())


def listen(path: Path, engine: cldnn.Engine) -> str:
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / FULL_SCALE
        return transcribe(samples, file.getframerate(), engine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="The boats came home before the storm, and all was well.")
    parser.add_argument("--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--device", help="gpu, cpu, or part of a device's name")
    arguments = parser.parse_args()
    if not shutil.which("espeak-ng"):
        sys.exit("error: espeak-ng is not installed; on Debian and Ubuntu, run: sudo apt install espeak-ng")
    engine = cldnn.Engine(arguments.device)
    speak(arguments.text, arguments.output, engine)
    print(f"Wrote {arguments.output}")
    print(f"Whisper hears: {listen(arguments.output, engine)}")


if __name__ == "__main__":
    try:
        main()
    except (cldnn.Error, OSError) as error:
        sys.exit(f"error: {error}")
