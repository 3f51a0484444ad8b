import deeds
import flask

app = flask.Flask("shop")
app.get("/metrics", endpoint="ready")(lambda: "\n")
app.get("/do/<deed>")(deeds.do)
