import flask

import shmstat

shmstat.install()

from prometheus_flask_exporter import PrometheusMetrics  # noqa: E402

app = flask.Flask(__name__)
metrics = PrometheusMetrics(app)
metrics.info("shop_info", "The release.", version="1")


@app.get("/order")
@metrics.counter("orders", "Orders taken.", labels={"status": lambda r: r.status_code})
@metrics.gauge("ordering", "Orders being taken.", multiprocess_mode="livesum")
def order():
    return "ok"
