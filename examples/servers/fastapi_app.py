"""The ASGI application that the uvicorn, hypercorn and granian examples serve."""

from fastapi import FastAPI
from policy import review

app = FastAPI()


@app.post("/validate")
async def validate(admission: dict) -> dict:
    return review(admission)
