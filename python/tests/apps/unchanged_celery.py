import os

import celery
import deeds

app = celery.Celery("shop", broker=os.environ["BROKER"])
for deed in deeds.ok, deeds.fail, deeds.crash:
    app.task(deed)
app.task(deeds.hang, time_limit=3)
