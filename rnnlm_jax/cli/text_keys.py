"""The `data.*` keys of the commands that read text and train nothing."""

from dataclasses import dataclass


@dataclass
class TextKeys:
    encoding: str = "utf-8"


@dataclass
class TextAndModelKeys(TextKeys):
    lm_encoding: str = "utf-8"
