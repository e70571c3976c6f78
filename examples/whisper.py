"""Transcribes up to 30 seconds of English with Whisper. Its spectrogram is computed on the device too."""

from itertools import product

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import cldnn

REPOSITORY = "Xenova/whisper-tiny"
RATE, SECONDS, BANDS, BINS = 16_000, 30, 80, 201
START, END = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>", "<|endoftext|>"
MOST_TOKENS = 224

LOG_MEL = """<ir_version: 10, opset_import: ["" : 21]>
log_mel (float[1, n] sound, int64[2] size, float[80, 201] filters) => (float[1, 80, 3000] features)
<int64[4] margins = {0, 200, 0, 40}, int64[4] silence = {0, 0, 0, 480000}, int64[2] start = {0, 0},
 int64[2] end = {1, 480000}, int64 frame = {400}, int64 step = {160}, int64[1] last = {-1},
 float least = {1e-10}, float ln10 = {2.302585}, float range = {8}, float four = {4}> {
    resampled = Resize <mode = "cubic", antialias = 1> (sound, , , size)
    longer = Pad (resampled, silence)
    half_minute = Slice (longer, start, end)
    centred = Pad <mode = "reflect"> (half_minute, margins)
    signal = Unsqueeze (centred, last)
    window = HannWindow (frame)
    spectra = STFT (signal, step, window)
    power = ReduceSumSquare <keepdims = 0> (spectra, last)
    mel = Einsum <equation = "mf,btf->bmt"> (filters, power)
    audible = Max (mel, least)
    natural = Log (audible)
    level = Div (natural, ln10)
    loudest = ReduceMax (level)
    floor = Sub (loudest, range)
    limited = Max (level, floor)
    raised = Add (limited, four)
    features = Div (raised, four)
}"""


def mel_filters() -> np.ndarray:
    """Slaney's: triangles of equal area, on a scale that is linear up to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, BANDS + 2)
    corners = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp((mels - 15) * step))
    hertz = np.linspace(0, RATE / 2, BINS)
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    return np.array([np.interp(hertz, own, [0, 2 / (own[2] - own[0]), 0]) for own in triangles])


def log_mel(samples: np.ndarray, rate: int, engine: cldnn.Engine) -> np.ndarray:
    inputs = {"sound": samples[None], "size": [1, len(samples) * RATE // rate], "filters": mel_filters()}
    return cldnn.compile(onnx.parser.parse_model(LOG_MEL), engine).run(inputs)["features"]


def transcribe(samples: np.ndarray, rate: int, engine: cldnn.Engine) -> str:
    if len(samples) > SECONDS * rate:
        raise cldnn.Error(f"Whisper hears {SECONDS} seconds at a time; give a shorter sound")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    encoder, decoder = (
        cldnn.compile(hf_hub_download(REPOSITORY, f"onnx/{name}.onnx"), engine)
        for name in ("encoder_model", "decoder_model_merged")
    )
    heard = encoder.run({"input_features": log_mel(samples, rate, engine)})["last_hidden_state"]

    names = [*map(".".join, product("0123", ("decoder", "encoder"), ("key", "value")))]
    caches = dict.fromkeys(names, np.zeros((1, 6, 0, 64)))
    ids, tokens = tokenizer.encode(START, add_special_tokens=False).ids, []
    while len(tokens) < MOST_TOKENS and ids != [tokenizer.token_to_id(END)]:
        inputs = {"input_ids": [ids], "encoder_hidden_states": heard, "use_cache_branch": [bool(tokens)]}
        outputs = decoder.run(inputs | {f"past_key_values.{name}": cache for name, cache in caches.items()})
        # Only the first step gives the keys and values of the sound.
        caches |= {name: outputs[f"present.{name}"] for name in names if "decoder" in name or not tokens}
        ids = [int(outputs["logits"][0, -1].argmax())]
        tokens += ids
    return tokenizer.decode(tokens).strip()
