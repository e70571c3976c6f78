"""What PoCL, the CPU driver, needs."""
