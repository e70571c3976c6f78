"""The back end for `torch.compile`. PyTorch finds it through an entry point, and nothing else imports it."""
