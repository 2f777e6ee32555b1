"""Keypoints without labels (PermaKey and Transporter), and agents that play from them."""
