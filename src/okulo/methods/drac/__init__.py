"""DrAC (Raileanu et al., 2021): policy and value learn to ignore an augmentation of their images."""
