"""The methods that ImagineFSL is compared with: other pretraining, and other few-shot classifiers."""
