"""`okulo export`: what `Policy.act` does in Python and NumPy, as one graph of tensors."""
