"""Each request carries the key that the service was started with. In a cluster, that key comes from a Secret."""

import hmac
import os

from fastapi import HTTPException
from pydantic import BaseModel, Field


class Texts(BaseModel):
    key: str
    texts: list[str] = Field(min_length=1, max_length=64)


class Gate:
    def __init__(self) -> None:
        self._key = os.environ["API_KEY"].encode()

    def admit(self, request: Texts) -> None:
        if not hmac.compare_digest(request.key.encode(), self._key):
            raise HTTPException(401, "The key is wrong.")
