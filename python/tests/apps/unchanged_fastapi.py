import deeds
import fastapi
from fastapi.responses import PlainTextResponse

app, router = fastapi.FastAPI(default_response_class=PlainTextResponse), fastapi.APIRouter()
app.get("/metrics")(lambda: "\n")
router.get("/{deed}")(deeds.do)
app.include_router(router, prefix="/do")
