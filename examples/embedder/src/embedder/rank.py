"""POST /rank answers with the texts that are closest to a query. It gets their vectors from the application `embed`."""

from fastapi import FastAPI
from ray import serve

from embedder.access import Gate, Texts

api = FastAPI()


class Search(Texts):
    query: str


@serve.deployment
@serve.ingress(api)
class Ranker:
    def __init__(self) -> None:
        self.gate = Gate()
        self.results = 10

    def reconfigure(self, user_config: dict) -> None:
        self.results = user_config["results"]

    @api.post("/")
    async def rank(self, request: Search) -> dict:
        self.gate.admit(request)
        embedder = serve.get_deployment_handle("Embedder", app_name="embed")
        query, *others = await embedder.vectors.remote([request.query, *request.texts])
        scored = [{"text": text, "score": float(query @ own)} for text, own in zip(request.texts, others, strict=True)]
        return {"best": sorted(scored, key=lambda each: -each["score"])[: self.results]}


app = Ranker.bind()
