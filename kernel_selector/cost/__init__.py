"""The cost model, which estimates the time of a launch. `weights.json` holds its fitted weights."""
