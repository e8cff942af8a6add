// Makes way for the next instruction set.
#undef tk__isa
#undef TK__TARGET
#undef TK__LANES
#undef TK__TILE_VECTORS
#undef TK__SQUARE
