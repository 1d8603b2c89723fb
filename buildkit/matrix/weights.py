"""The keys of an entry under `models`."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from buildkit.matrix import values as v
from buildkit.matrix.section import Section
from buildkit.matrix.values import Many


def _hub_name(text: str) -> str:
    text = text.strip()
    if not re.fullmatch(r"(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}(@\w[\w./+-]*)?", text, re.ASCII) or ".." in text:
        raise ValueError("this is not the name of a model. Write OWNER/NAME or OWNER/NAME@REVISION, and no URL.")
    return text


class Model(Section):
    """Where the files of a model come from."""

    huggingface: Annotated[str, AfterValidator(_hub_name)] | None = Field(
        None, description="A repository on Hugging Face, as OWNER/NAME[@REVISION]."
    )
    include: Many[v.Line] = Field((), description="Globs of the files to take from it. The default is all of them.")
    url: v.Url | None = Field(None, description="The URL of a single file.", repr=False)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.huggingface) == bool(self.url):
            raise ValueError("a model needs exactly one source. Give it 'huggingface' or 'url'.")
        if self.url and self.include:
            raise ValueError("'include' chooses files on Hugging Face, and a 'url' is one file. Remove 'include'.")
        return self

    @property
    def repository(self) -> str:
        """The OWNER/NAME of `huggingface`."""
        return (self.huggingface or "").partition("@")[0]

    @property
    def revision(self) -> str | None:
        """The branch, tag or commit of `huggingface`. None means the default branch."""
        return (self.huggingface or "").partition("@")[2] or None
