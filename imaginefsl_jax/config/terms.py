"""The terms that the configs use. A job's help explains those that occur in it."""

import re

_TERMS = {
    "adapter": "A small transformer that is trained on top of the frozen tower.",
    "base set": "The large set of pictures, usually generated, on which the adapter is pretrained.",
    "CLS": "The class token, in which a tower sums up the whole picture.",
    "EL2N": "Error L2 norm: how far a network's probabilities are from the true label. Low means easy.",
    "HoM": "Higher-order moments: the mean, spread and skew of the features of a picture's patches.",
    "HoM-DINO": "Pretraining without labels, in which the adapter learns to match a teacher on another view.",
    "LoRA": "Low-rank adaptation: small trained updates to weights that stay frozen.",
    "OFDB": "One-instance fractal database: a set with one picture of each fractal category.",
    "prompt": "The text that is given to a model, such as a sentence with a class's name in it.",
    "prototype": "One of the learned clusters to which pretraining assigns pictures.",
    "shot": "A labelled picture to learn from. Four shots are four of each class.",
    "teacher": "A running average of the network in training, which supplies its targets.",
    "tower": "A pretrained network, such as CLIP, SigLIP or DINOv2, that turns pictures or text into features.",
    "V": "The vision classifier, which is learned from the adapter's features.",
    "ViT": "Vision transformer. T, B and L are its sizes, and the 16 of ViT-B/16 is the side of a patch.",
    "VL": "The vision-language classifier, which starts from the classes' names.",
    "zero-shot": "Classifying by the classes' names, with no labelled picture.",
}


def terms_in(text: str) -> dict[str, str]:
    """The terms in `text`, and those that their meanings use."""
    found = {term: meaning for term, meaning in _TERMS.items() if re.search(rf"\b{term}s?\b", text)}
    unread = [meaning for meaning in found.values() if meaning not in text]
    return terms_in("\n".join([text, *unread])) if unread else found
