"""A few training steps, wired by hand from the training primitives: a classifier of two layers."""

import numpy as np

import cldnn
from cldnn import primitives as p

random = np.random.default_rng(0)
points = random.normal(size=(64, 2))
quadrant = (points[:, 0] > 0) * 2 + (points[:, 1] > 0)

shapes = {"w1": (16, 2), "b1": (16,), "w2": (4, 16), "b2": (4,)}
topology = cldnn.Topology(
    p.InputLayout("x", cldnn.Layout("f32", "bfyx", points.shape)),
    p.InputLayout("labels", cldnn.Layout("i32", "bfyx", quadrant.shape)),
    *(p.MutableData(id, random.normal(0, 0.3, shape)) for id, shape in shapes.items()),
    # Each parameter's last step, for momentum.
    *(p.MutableData(f"prev_{id}", np.zeros(shape)) for id, shape in shapes.items()),
    # Forward.
    p.FullyConnected("hidden", "x", "w1", "b1"),
    p.Activation("relu", "hidden", "relu"),
    p.FullyConnected("logits", "relu", "w2", "b2"),
    p.Softmax("probabilities", "logits"),
    # Backward.
    p.SoftmaxLossGrad("logits_grad", "probabilities", "labels"),
    p.FullyConnectedGradInput("relu_grad", "logits_grad", "w2"),
    p.ActivationGrad("hidden_grad", "hidden", "relu_grad", "relu"),
    # The compiler runs each update after every reader of the old weights.
    p.FullyConnectedGradWeights("update2", "relu", "logits_grad", "w2", "b2", "prev_w2", "prev_b2"),
    p.FullyConnectedGradWeights("update1", "x", "hidden_grad", "w1", "b1", "prev_w1", "prev_b1"),
)

network = cldnn.compile(topology, outputs=["probabilities"])
network.learning_rate = 0.2 / len(points)  # Gradients are sums over the batch, not means.
network.momentum = 0.9

for step in range(31):
    probabilities = network.run({"x": points, "labels": quadrant})["probabilities"]
    if step % 10 == 0:
        loss = -np.log(probabilities[np.arange(len(points)), quadrant]).mean()
        print(f"step {step:2}: loss {loss:.3f}, accuracy {np.mean(probabilities.argmax(1) == quadrant):.0%}")
