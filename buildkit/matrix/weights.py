"""The keys of an entry under `models`."""

from typing import Self

from pydantic import Field, model_validator

from buildkit.matrix import values as v
from buildkit.matrix.section import Section
from buildkit.matrix.values import Many


class Model(Section):
    """Where the files of a model come from."""

    huggingface: v.Line | None = Field(None, description="A repository on Hugging Face, as OWNER/NAME[@REVISION].")
    include: Many[v.Line] = Field((), description="Globs of the files to take from it. The default is all of them.")
    url: v.Url | None = Field(None, description="The URL of a single file.")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.huggingface) == bool(self.url):
            raise ValueError("a model needs exactly one source. Give it 'huggingface' or 'url'.")
        if self.url and self.include:
            raise ValueError("'include' chooses files on Hugging Face, and a 'url' is one file. Remove 'include'.")
        return self
