"""The tape: records primitives on tensors that require a gradient, and runs their rules backwards.

It sits outside the hooks, which see only plain primitives, forward and backward alike. The rules are in
`stridewise.autograd.rules` and `stridewise.nn.gradients`, which are imported when an op is first recorded.
"""
