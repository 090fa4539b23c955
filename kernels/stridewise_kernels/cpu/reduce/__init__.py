"""Reductions of any expression over any axes and strides.

In the `inner` form vectors run along a reduced axis and are folded at the end. In the `outer` form each lane
is a result. When results are too few to occupy threads, the reduced elements are cut into chunks, whose
states a second kernel merges in order. The cut depends on shape alone, so the thread count changes no bit.
"""
