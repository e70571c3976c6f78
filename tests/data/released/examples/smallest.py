"""The smallest network: a convolution and a ReLU that find the left edge of a bright square."""

import numpy as np

import cldnn
from cldnn import primitives as p

image = np.zeros((1, 1, 6, 6), np.float32)
image[..., 2:5, 2:5] = 1
sobel = np.array([[[[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]]], np.float32)

topology = cldnn.Topology(
    p.InputLayout("image", cldnn.Layout("f32", "bfyx", image.shape)),
    p.Data("sobel", sobel),
    p.Convolution("gradient", "image", weights="sobel", padding=1),
    p.Activation("edges", "gradient", "relu"),
)

engine = cldnn.Engine()
network = cldnn.Network(cldnn.Program(engine, topology))
edges = network.run({"image": image})["edges"]

print(edges[0, 0])
print(f"Computed on {engine.name}")
