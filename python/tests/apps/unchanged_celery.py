import os

import celery
import deeds

app = celery.Celery("shop", broker=os.environ["BROKER"])
for deed in deeds.ok, deeds.fail, deeds.crash:
    app.task(deed)
# Long enough to show as stuck, since a worker that is late gets only 0.1 s to say where it was.
app.task(deeds.hang, time_limit=6)
