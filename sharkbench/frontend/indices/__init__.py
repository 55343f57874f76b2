"""An index that PyTorch would refuse makes the compiled module fail too. IREE alone would go out of bounds."""
