"""The wording of every request to a language model, and of captions composed without one.

Names and phrases enter only as values of f-strings, so braces in them stay text.
"""

from collections.abc import Mapping, Sequence

ARROW = " => "
_ARRAY = "a JSON array"
_SINGULAR = {
    "attributes": "attribute",
    "viewpoints": "viewpoint",
    "backgrounds": "background",
    "lighting": "lighting",
    "degradations": "flaw",
}


def subject(name: str, domain: str) -> str:
    """A class name with the words that tell a boxer from a boxer."""
    return f"{name} ({domain})" if domain else name


def list_prompt(kind: str, concept: str, count: int) -> str:
    """Asks for a class's attributes, backgrounds or descriptions."""
    wanted = {
        "attributes": f"Name {count} different visible features of {concept}. Include those that tell it from "
        "similar categories and those that vary from one example to the next. Use a few words for each.",
        "backgrounds": f"Name {count} different places or surroundings in which {concept} is commonly photographed. "
        "Use a few words for each.",
        "descriptions": f"Write {count} different sentences that say what {concept} looks like in a picture. "
        "Each has under 30 words, names the category and mentions only what can be seen.",
    }[kind]
    return f"We are building an image classifier.\n{wanted}\nAnswer with {_ARRAY} of {count} strings and no more."


def reworded(prompt: str, attempt: int) -> str:
    """The prompt for a later attempt. A server that decodes greedily would repeat itself, whatever the seed."""
    if attempt % 2:
        prompt = prompt.replace(f"Answer with {_ARRAY}", "Answer with a numbered list")
    return f"Try number {attempt + 1}. {prompt}" if attempt else prompt


def ingredients(factors: Mapping[str, str]) -> str:
    """One caption's factors on a line, as they stand before the arrow of an example."""
    return "; ".join(f"{_SINGULAR[kind]}: {phrase}" for kind, phrase in factors.items())


def example_prompt(concept: str, factors: Mapping[str, str]) -> str:
    """Asks the strong model for one exemplary caption."""
    return (
        f"A text-to-image model is to make an ordinary, realistic photo of {concept} from these ingredients.\n\n"
        f"{ingredients(factors)}\n\n"
        f"Describe that photo of {concept} in one sentence that works in every ingredient. "
        "Use plain, concrete words, 35 at most. Answer with the sentence alone."
    )


def caption_prompt(concept: str, factors: Mapping[str, str], examples: Sequence[str]) -> str:
    """Asks the small model for one caption, with examples in context."""
    shown = "\n".join(examples)
    return (
        f"Each line turns some ingredients into the caption of a realistic photo of {concept}.\n\n{shown}\n\n"
        f"Write the caption for these new ingredients, in one sentence that names {concept}. "
        f"Answer with the caption alone.\n\n{ingredients(factors)}{ARROW.rstrip()}"
    )


def compose(style: str, pattern: str, concept: str, factors: Mapping[str, str]) -> str:
    """A caption straight from its factors."""
    setting = f", setting: {factors['backgrounds']}" if "backgrounds" in factors else ""
    if style == "sketch":
        paper = ", on plain white paper" if pattern == "background" else ""
        return f"A monochrome {factors['sketch_styles']} of {concept}{paper}."
    if style == "rendition":
        return f"A picture of {concept} in the form of {factors['renditions']}{setting}."
    conditions = "".join(f", {factors[kind]}" for kind in ("lighting", "degradations") if kind in factors)
    return f"A photo of {concept}, {factors['attributes']}, {factors['viewpoints']}{setting}{conditions}."
