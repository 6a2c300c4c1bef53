"""gunicorn flask_app:app, which reads gunicorn.conf.py beside this file."""

from flask import Flask, request
from policy import review

app = Flask(__name__)


@app.post("/validate")
def validate() -> dict:
    return review(request.get_json())
