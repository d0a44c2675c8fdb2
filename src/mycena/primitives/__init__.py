"""The primitives, by family: each is a type rule and a lowering from indices to a value."""
