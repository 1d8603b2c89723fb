"""POST /embed answers with a vector for each text."""

import numpy as np
from fastapi import FastAPI
from ray import serve

from embedder.access import Gate, Texts

api = FastAPI()


@serve.deployment
@serve.ingress(api)
class Embedder:
    def __init__(self, folder: str) -> None:
        from embedder.model import Model  # Only a replica needs ONNX Runtime.

        self.gate = Gate()
        self.model = Model(folder)

    def vectors(self, texts: list[str]) -> np.ndarray:
        return self.model.embed(texts)

    @api.post("/")
    def embed(self, request: Texts) -> dict:
        self.gate.admit(request)
        vectors = self.vectors(request.texts)
        return {"dimensions": vectors.shape[1], "vectors": vectors.tolist()}


def build(args: dict) -> serve.Application:
    return Embedder.bind(args["model"])
