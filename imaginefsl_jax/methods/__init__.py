"""Ways to learn: each says what is trained and with what loss."""
