"""Networks. They know nothing of devices, losses or foreign tensor names."""
