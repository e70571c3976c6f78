"""Each pass is a function from graph to graph. `pipeline.py` lists them in order."""
