"""One reader for each kind of SPEC. `tx.data.corpus` chooses among them."""
