"""GET /?name=ada answers with a greeting, and with the kind of machine that made it."""

import platform

import inflection
from fastapi import FastAPI
from ray import serve

api = FastAPI()


@serve.deployment
@serve.ingress(api)
class Greeter:
    @api.get("/")
    def greet(self, name: str = "world") -> dict[str, str]:
        return {"greeting": f"Hello, {inflection.titleize(name)}!", "machine": platform.machine()}


app = Greeter.bind()
