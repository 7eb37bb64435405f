"""What the methods' commands and data loading share."""
