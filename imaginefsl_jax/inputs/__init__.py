"""Reading what users bring: pictures, folders, class names and typed files, up to batches of uint8 crops."""
