"""Matrix products after BLIS: a register tile, packing, block sizes and the loops around them."""
