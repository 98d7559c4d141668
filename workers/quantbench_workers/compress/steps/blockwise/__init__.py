"""Weights in blocks of a few bits, for kernels that take float activations.

What each part gains for SmolLM2-135M in 4 bits, on text that it was not fitted to: taking a layer's
inputs from the rounded layers, with the refit, brings KL from 0.079 to 0.057; damping as if 15 to
50 tokens were one sample, from 0.064 to 0.047; and scaling channels saves a tenth of a layer's
error (over half in 8 bits). A random rotation would save a sixth, but is not used: a tied table or
a layer's own input would need a further MatMul.
"""
