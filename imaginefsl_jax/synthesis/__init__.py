"""The imagination pipeline: class names to factors, captions and generated images."""
